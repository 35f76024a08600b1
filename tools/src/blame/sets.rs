// SPDX-License-Identifier: GPL-2.0

//! Disjoint sets of numbers, whose members can have levels relative to each other.

pub struct Sets {
    /// For each member: the next one on the way to its set's root, and its own level above that one.
    parents: Vec<(u32, i32)>,
}

impl Sets {
    pub fn new(members: usize) -> Self {
        let parents = (0..members as u32).map(|member| (member, 0)).collect();
        Self { parents }
    }

    /// Adds a member in a set of its own.
    pub fn add(&mut self) -> u32 {
        let member = self.parents.len() as u32;
        self.parents.push((member, 0));
        member
    }

    /// Returns the root of the member's set, and the member's level above it.
    pub fn find(&mut self, mut member: u32) -> (u32, i32) {
        let mut level = 0;
        loop {
            let (parent, above_parent) = self.parents[member as usize];
            if parent == member {
                return (member, level);
            }
            let (grandparent, above_grandparent) = self.parents[parent as usize];
            let above = above_parent + above_grandparent;
            self.parents[member as usize] = (grandparent, above);
            level += above;
            member = grandparent;
        }
    }

    pub fn root(&mut self, member: u32) -> u32 {
        self.find(member).0
    }

    /// Joins two sets so that `a` is `lead` levels above `b`. Within one set it changes nothing.
    pub fn join_at(&mut self, a: u32, b: u32, lead: i32) {
        let (root_a, level_a) = self.find(a);
        let (root_b, level_b) = self.find(b);
        if root_a != root_b {
            self.parents[root_a as usize] = (root_b, lead + level_b - level_a);
        }
    }

    pub fn join(&mut self, a: u32, b: u32) {
        self.join_at(a, b, 0);
    }
}

// SPDX-License-Identifier: GPL-2.0

//! Work on other threads, such as a read of a sick card, which may take longer than anybody waits.

use std::{
    iter,
    sync::{mpsc, Arc, Condvar, Mutex},
    thread,
    time::{Duration, Instant},
};

enum Progress<T> {
    Working,
    Done(T),
    Taken,
}

/// A result that a thread of its own works out. Its clones share that one result.
pub struct Background<T>(Arc<(Mutex<Progress<T>>, Condvar)>);

impl<T> Clone for Background<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> Background<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let this = Self(Arc::new((Mutex::new(Progress::Working), Condvar::new())));
        let shared = this.0.clone();
        thread::spawn(move || {
            let result = work();
            let (progress, done) = &*shared;
            *progress.lock().unwrap() = Progress::Done(result);
            done.notify_all();
        });
        this
    }

    pub fn wait_until(&self, deadline: Instant) {
        let (progress, done) = &*self.0;
        let patience = deadline.saturating_duration_since(Instant::now());
        let is_working = |it: &mut Progress<T>| matches!(it, Progress::Working);
        drop(done.wait_timeout_while(progress.lock().unwrap(), patience, is_working));
    }

    /// Returns the result, once, if it is there.
    pub fn take(&self) -> Option<T> {
        let mut progress = self.0 .0.lock().unwrap();
        match std::mem::replace(&mut *progress, Progress::Taken) {
            Progress::Done(result) => Some(result),
            other => {
                *progress = other;
                None
            }
        }
    }
}

/// Does `work` for all items side by side. Work that has not ended by the deadline gives `None`.
///
/// A thread costs more than quick work does, so for `head_start` one thread takes the items in turn.
pub fn side_by_side<I: Send + 'static, T: Send + 'static>(
    items: Vec<I>,
    head_start: Duration,
    deadline: Instant,
    work: impl Fn(I) -> T + Clone + Send + 'static,
) -> Vec<Option<T>> {
    let mut results: Vec<Option<T>> = items.iter().map(|_| None).collect();
    let waiting = Arc::new(Mutex::new(items.into_iter().enumerate()));
    let (sender, done) = mpsc::channel();
    let start_thread = || {
        let (waiting, sender, work) = (waiting.clone(), sender.clone(), work.clone());
        thread::spawn(move || {
            let items = iter::from_fn(|| waiting.lock().unwrap().next());
            items.for_each(|(place, item)| drop(sender.send((place, work(item)))));
        });
    };
    let mut collect_until = |time: Instant| {
        while results.iter().any(Option::is_none) {
            match done.recv_timeout(time.saturating_duration_since(Instant::now())) {
                Ok((place, result)) => results[place] = Some(result),
                Err(_) => break,
            }
        }
    };

    start_thread();
    collect_until(deadline.min(Instant::now() + head_start));
    let untaken = waiting.lock().unwrap().len();
    (0..untaken).for_each(|_| start_thread());
    collect_until(deadline);
    results
}

type Call<S> = Box<dyn FnOnce(&mut S) + Send>;

/// A thread that owns a value, and works on it for one caller after another.
pub struct Worker<S>(mpsc::Sender<Call<S>>);

impl<S: Send + 'static> Worker<S> {
    pub fn start(mut value: S) -> Self {
        let (sender, calls) = mpsc::channel::<Call<S>>();
        thread::spawn(move || calls.iter().for_each(|call| call(&mut value)));
        Self(sender)
    }

    pub fn call<R: Send + 'static>(&self, work: impl FnOnce(&mut S) -> R + Send + 'static) -> R {
        let (sender, result) = mpsc::channel();
        let call = move |value: &mut S| drop(sender.send(work(value)));
        self.0.send(Box::new(call)).expect("the worker runs");
        result.recv().expect("the worker runs")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    const LONG: Duration = Duration::from_secs(600);

    #[test]
    fn quick_work_takes_one_thread() {
        let thread_of = |_| thread::current().id();
        let threads = side_by_side(vec![(); 8], LONG, Instant::now() + LONG, thread_of);
        assert!(threads[0].is_some());
        assert_eq!(threads, [threads[0]; 8]);
    }

    #[test]
    fn after_the_head_start_no_item_waits_for_another() {
        let all_begun = Arc::new(Barrier::new(3));
        let work = move |item| {
            all_begun.wait();
            item
        };
        let head_start = Duration::from_millis(1);
        let results = side_by_side(vec![1, 2, 3], head_start, Instant::now() + LONG, work);
        assert_eq!(results, [Some(1), Some(2), Some(3)]);
    }
}

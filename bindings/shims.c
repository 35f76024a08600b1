// SPDX-License-Identifier: GPL-2.0
/*
 * The headers that src/os and src/rdma need, and a function for each macro or inline function that
 * they call. Nothing here is particular to a driver.
 */

#include <linux/cgroup.h>
#include <linux/debugfs.h>
#include <linux/devcoredump.h>
#include <linux/dmapool.h>
#include <linux/interrupt.h>
#include <linux/netdevice.h>
#include <linux/ratelimit.h>
#include <linux/rtnetlink.h>
#include <linux/sched/mm.h>
#include <linux/semaphore.h>
#include <net/addrconf.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_pma.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/uverbs_ioctl.h>
#include <rdma/uverbs_std_types.h>

#include "compat.h"

/* The structs that Rust data is put behind; src/bindings.rs checks that it sees the same sizes. */

const size_t RDMA_RS_SIZEOF_IB_AH = sizeof(struct ib_ah);
const size_t RDMA_RS_SIZEOF_IB_CQ = sizeof(struct ib_cq);
const size_t RDMA_RS_SIZEOF_IB_DEVICE = sizeof(struct ib_device);
const size_t RDMA_RS_SIZEOF_IB_MR = sizeof(struct ib_mr);
const size_t RDMA_RS_SIZEOF_IB_MW = sizeof(struct ib_mw);
const size_t RDMA_RS_SIZEOF_IB_PD = sizeof(struct ib_pd);
const size_t RDMA_RS_SIZEOF_IB_QP = sizeof(struct ib_qp);
const size_t RDMA_RS_SIZEOF_IB_UCONTEXT = sizeof(struct ib_ucontext);
const size_t RDMA_RS_SIZEOF_RDMA_COUNTER = sizeof(struct rdma_counter);
const size_t RDMA_RS_SIZEOF_RDMA_HW_STATS = sizeof(struct rdma_hw_stats);
const size_t RDMA_RS_SIZEOF_RDMA_USER_MMAP_ENTRY = sizeof(struct rdma_user_mmap_entry);

/* The values of the enums that src/bindings.rs declares itself. */

const u32 RDMA_RS_CQ_SOLICITED = IB_CQ_SOLICITED;
const u32 RDMA_RS_CQ_REPORT_MISSED_EVENTS = IB_CQ_REPORT_MISSED_EVENTS;
const u32 RDMA_RS_MR_TYPE_MEM_REG = IB_MR_TYPE_MEM_REG;
const u32 RDMA_RS_LINK_LAYER_ETHERNET = IB_LINK_LAYER_ETHERNET;
const u32 RDMA_RS_IRQ_HANDLED = IRQ_HANDLED;
const u32 RDMA_RS_IRQ_WAKE_THREAD = IRQ_WAKE_THREAD;

/* For src/os. */

int rdma_rs_request_threaded_irq(unsigned int irq, enum irqreturn (*handler)(int, void *),
				 enum irqreturn (*thread)(int, void *), const char *name,
				 void *cookie)
{
	return request_threaded_irq(irq, handler, thread, 0, name, cookie);
}

/*
 * Rust can drop the guards of nested locks in any order. So the interrupt state from before the first
 * lock is kept with the processor, and comes back with the last unlock. Under PREEMPT_RT, where tasks
 * share the count, both ways to unlock are the same.
 */
static DEFINE_PER_CPU(unsigned int, irq_lock_depth);
static DEFINE_PER_CPU(unsigned long, irq_lock_flags);

static __always_inline void irq_lock_taken(unsigned long flags)
{
	if (!this_cpu_read(irq_lock_depth))
		this_cpu_write(irq_lock_flags, flags);
	this_cpu_inc(irq_lock_depth);
}

void rdma_rs_irq_lock(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	irq_lock_taken(flags);
}

bool rdma_rs_irq_trylock(spinlock_t *lock)
{
	unsigned long flags;

	if (!spin_trylock_irqsave(lock, flags))
		return false;
	irq_lock_taken(flags);
	return true;
}

void rdma_rs_irq_unlock(spinlock_t *lock)
{
	if (this_cpu_dec_return(irq_lock_depth))
		spin_unlock(lock);
	else
		spin_unlock_irqrestore(lock, this_cpu_read(irq_lock_flags));
}

void rdma_rs_dma_rmb(void)
{
	dma_rmb();
}

void rdma_rs_cond_resched(void)
{
	cond_resched();
}

unsigned int rdma_rs_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void rdma_rs_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

void rdma_rs_init_delayed_work(struct delayed_work *work, work_func_t function)
{
	INIT_DELAYED_WORK(work, function);
}

struct workqueue_struct *rdma_rs_system_workqueue(void)
{
	return system_dfl_wq;
}

struct workqueue_struct *rdma_rs_alloc_reclaim_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_MEM_RECLAIM | WQ_UNBOUND, 0, name);
}

bool rdma_rs_queue_delayed_work(struct workqueue_struct *queue, struct delayed_work *work,
				unsigned long delay)
{
	return queue_delayed_work(queue, work, delay);
}

bool rdma_rs_mod_delayed_work(struct workqueue_struct *queue, struct delayed_work *work,
			      unsigned long delay)
{
	return mod_delayed_work(queue, work, delay);
}

void rdma_rs_init_waitqueue_head(struct wait_queue_head *queue)
{
	init_waitqueue_head(queue);
}

void rdma_rs_wake_up_all(struct wait_queue_head *queue)
{
	wake_up_all(queue);
}

void rdma_rs_wait_for_change(struct wait_queue_head *queue, const u32 *word, u32 old,
			     unsigned long timeout)
{
	wait_event_timeout(*queue, READ_ONCE(*word) != old, timeout);
}

bool rdma_rs_fatal_signal_pending(void)
{
	return fatal_signal_pending(current);
}

void rdma_rs_sema_init(struct semaphore *semaphore, int count)
{
	sema_init(semaphore, count);
}

bool rdma_rs_current_user(u32 *uid)
{
	*uid = __kuid_val(current_uid());
	return !(current->flags & PF_KTHREAD);
}

int rdma_rs_current_tgid(void)
{
	return task_tgid_nr(current);
}

/* An interrupt can find a thread that has ended, whose leader may be freed. */
static struct task_struct *current_leader(void)
{
	return pid_alive(current) ? current->group_leader : current;
}

u64 rdma_rs_current_start_time(void)
{
	return current_leader()->start_time;
}

struct exit_watch {
	struct wait_queue_entry wait;
	struct pid *pid;
	/* 0, or the time in ms since 1970 above 16 bits of wait status. */
	atomic64_t end;
};

u64 rdma_rs_exit_watch_read(void *raw)
{
	struct exit_watch *watch = raw;
	struct task_struct *task;
	u64 end = atomic64_read(&watch->end);

	if (end)
		return end;
	guard(rcu)();
	task = pid_task(watch->pid, PIDTYPE_TGID);
	/* do_exit() sets the group's code before the last thread leaves this count. */
	if (task && !atomic_read_acquire(&task->signal->live)) {
		end = ktime_to_ms(ktime_get_real()) << 16 | (u16)task->signal->group_exit_code;
		atomic64_cmpxchg(&watch->end, 0, end);
	}
	return atomic64_read(&watch->end);
}

static int exit_watch_wake(struct wait_queue_entry *wait, unsigned int mode, int flags, void *key)
{
	rdma_rs_exit_watch_read(container_of(wait, struct exit_watch, wait));
	return 0;
}

/* It waits where a pidfd does. That queue is woken before the process can be reaped. */
void *rdma_rs_exit_watch_new(void)
{
	struct exit_watch *watch = kzalloc(sizeof(*watch), GFP_KERNEL);

	if (!watch)
		return NULL;
	watch->pid = get_task_pid(current, PIDTYPE_TGID);
	init_waitqueue_func_entry(&watch->wait, exit_watch_wake);
	add_wait_queue(&watch->pid->wait_pidfd, &watch->wait);
	return watch;
}

u32 rdma_rs_exit_watch_pid(void *raw)
{
	return pid_vnr(((struct exit_watch *)raw)->pid);
}

void rdma_rs_exit_watch_free(void *raw)
{
	struct exit_watch *watch = raw;

	remove_wait_queue(&watch->pid->wait_pidfd, &watch->wait);
	put_pid(watch->pid);
	kfree(watch);
}

void rdma_rs_current_comm(char *name, size_t size)
{
	strscpy(name, current_leader()->comm, min_t(size_t, size, TASK_COMM_LEN));
}

#ifdef CONFIG_CGROUPS
void *rdma_rs_current_cgroup(void)
{
	struct cgroup *deepest;

	guard(rcu)();
	/* A cgroup that cannot be held has just been left. */
	do {
		struct css_set *set = task_css_set(current);

		deepest = set->dfl_cgrp;
		for (int id = 0; id < CGROUP_SUBSYS_COUNT; id++) {
			struct cgroup_subsys_state *css = READ_ONCE(set->subsys[id]);

			if (css && css->cgroup->level > deepest->level)
				deepest = css->cgroup;
		}
	} while (!cgroup_tryget(deepest));
	return deepest;
}

void *rdma_rs_cgroup_ancestor(void *cgroup, u32 level)
{
	struct cgroup *ancestor = cgroup_ancestor(cgroup, level);

	if (ancestor)
		cgroup_get(ancestor);
	return ancestor;
}

void rdma_rs_cgroup_put(void *cgroup)
{
	cgroup_put(cgroup);
}

/* Each hierarchy numbers its cgroups from 1. */
u64 rdma_rs_cgroup_id(void *cgroup)
{
	return cgroup_id(cgroup) ^ (u64)((struct cgroup *)cgroup)->root->hierarchy_id << 48;
}

bool rdma_rs_cgroup_is_removed(void *cgroup)
{
	return !(READ_ONCE(((struct cgroup *)cgroup)->self.flags) & CSS_ONLINE);
}

void rdma_rs_cgroup_path(void *cgroup, char *path, size_t size)
{
	cgroup_path(cgroup, path, size);
}

/* A thread that is ending leaves its namespaces before it closes its files. */
bool rdma_rs_current_cgroup_ns_path(char *path, size_t size)
{
	if (!current->nsproxy)
		return false;
	cgroup_path(current->nsproxy->cgroup_ns->root_cset->dfl_cgrp, path, size);
	return true;
}
#else
void *rdma_rs_current_cgroup(void) { return NULL; }
void *rdma_rs_cgroup_ancestor(void *cgroup, u32 level) { return NULL; }
void rdma_rs_cgroup_put(void *cgroup) {}
u64 rdma_rs_cgroup_id(void *cgroup) { return 0; }
bool rdma_rs_cgroup_is_removed(void *cgroup) { return true; }
void rdma_rs_cgroup_path(void *cgroup, char *path, size_t size) {}
bool rdma_rs_current_cgroup_ns_path(char *path, size_t size) { return true; }
#endif

/* A file's text from kvmalloc(), in a buffer that is longer than the text. */
struct rdma_rs_snapshot {
	u8 *text;
	size_t len, size;
};

struct rdma_rs_snapshot_source {
	int (*fill)(const struct rdma_rs_snapshot_source *source, struct rdma_rs_snapshot *out);
};

/* It brings its own buffer, as seq_file would call it again each time that it doubled its own. */
static int snapshot_show(struct seq_file *file, void *unused)
{
	const struct rdma_rs_snapshot_source *source = dev_get_drvdata(file->private);
	struct rdma_rs_snapshot snapshot;
	int error = source->fill(source, &snapshot);

	if (error)
		return error;
	kvfree(file->buf);
	file->buf = snapshot.text;
	file->count = snapshot.len;
	file->size = snapshot.size;
	return 0;
}

static void snapshot_release(struct device *holder)
{
	kfree(holder);
}

/*
 * An open file with operations of the module's would make rmmod fail. This kind has the kernel's own,
 * and needs a device, which is never added. Its mode is 0444, as lockdown requires.
 */
struct device *rdma_rs_snapshot_create(const char *name, void *dir,
				       const struct rdma_rs_snapshot_source *source)
{
	struct device *holder = kzalloc(sizeof(*holder), GFP_KERNEL);

	if (!holder)
		return NULL;
	device_initialize(holder);
	holder->release = snapshot_release;
	dev_set_drvdata(holder, (void *)source);
	debugfs_create_devm_seqfile(holder, name, dir, snapshot_show);
	return holder;
}

void *rdma_rs_debugfs_create_dir(const char *name)
{
	return debugfs_create_dir(name, NULL);
}

void rdma_rs_debugfs_remove(void *dir)
{
	debugfs_remove(dir);
}

const size_t RDMA_RS_MAX_CONTIGUOUS = PAGE_SIZE << MAX_PAGE_ORDER;

void *rdma_rs_dma_alloc(struct device *device, size_t size, u64 *address)
{
	return dma_alloc_coherent(device, size, address, GFP_KERNEL | __GFP_NOWARN);
}

void rdma_rs_dma_free(struct device *device, size_t size, void *start, u64 address)
{
	dma_free_coherent(device, size, start, address);
}

struct dma_pool *rdma_rs_dma_pool_create(const char *name, struct device *device, size_t size)
{
	return dma_pool_create(name, device, size, size, 0);
}

void *rdma_rs_dma_pool_zalloc(struct dma_pool *pool, u64 *address)
{
	return dma_pool_zalloc(pool, GFP_KERNEL, address);
}

void rdma_rs_dma_pool_free(struct dma_pool *pool, void *block, u64 address)
{
	dma_pool_free(pool, block, address);
}

void rdma_rs_dma_pool_destroy(struct dma_pool *pool)
{
	dma_pool_destroy(pool);
}

const char *rdma_rs_dev_name(const struct device *device)
{
	return dev_name(device);
}

void rdma_rs_dev_coredump_put(struct device *device)
{
	dev_coredump_put(device);
}

void rdma_rs_dev_coredumpv(struct device *device, void *data, size_t size)
{
	dev_coredumpv(device, data, size, GFP_KERNEL);
}

const size_t RDMA_RS_SIZEOF_DDEBUG = sizeof(struct _ddebug);

bool rdma_rs_debug_is_on(const void *site)
{
	const struct _ddebug *descriptor = site;

	return data_race(descriptor->flags & _DPRINTK_FLAGS_PRINT);
}

void rdma_rs_ratelimit_init(struct ratelimit_state *state, int seconds, int burst)
{
	ratelimit_state_init(state, seconds * HZ, burst);
	ratelimit_set_flags(state, RATELIMIT_MSG_ON_RELEASE);
}

void rdma_rs_ida_init(struct ida *ida)
{
	ida_init(ida);
}

void rdma_rs_xa_init(struct xarray *array)
{
	xa_init(array);
}

int rdma_rs_xa_insert(struct xarray *array, u32 index, void *entry)
{
	return xa_insert(array, index, entry, GFP_KERNEL);
}

bool rdma_rs_xa_find(struct xarray *array, u32 *index)
{
	unsigned long found = *index;
	bool is_found = xa_find(array, &found, U32_MAX, XA_PRESENT);

	*index = found;
	return is_found;
}

bool rdma_rs_netif_running(const struct net_device *netdev)
{
	return netif_running(netdev);
}

bool rdma_rs_netif_device_present(const struct net_device *netdev)
{
	return netif_device_present(netdev);
}

bool rdma_rs_netif_carrier_ok(const struct net_device *netdev)
{
	return netif_carrier_ok(netdev);
}

u32 rdma_rs_netdev_mtu(const struct net_device *netdev)
{
	return READ_ONCE(netdev->mtu);
}

u32 rdma_rs_netdev_max_mtu(const struct net_device *netdev)
{
	return netdev->max_mtu;
}

u32 rdma_rs_netdev_carrier_downs(const struct net_device *netdev)
{
	return atomic_read(&netdev->carrier_down_count);
}

void rdma_rs_netdev_eui64(u8 *eui, struct net_device *netdev)
{
	addrconf_ifid_eui48(eui, netdev);
}

/* That of its folder in sysfs, which stays through renames and moves. An ifindex does not. */
u64 rdma_rs_netdev_serial_number(struct net_device *netdev)
{
	struct kernfs_node *folder;

	guard(rcu)();
	folder = READ_ONCE(netdev->dev.kobj.sd);
	return folder ? folder->id : 0;
}

struct net *rdma_rs_get_net_by_cookie(u64 cookie)
{
	struct net *net;

	guard(rwsem_read)(&net_rwsem);
	for_each_net(net)
		if (net->net_cookie == cookie)
			return maybe_get_net(net);
	return NULL;
}

void rdma_rs_put_net(struct net *net)
{
	put_net(net);
}

void rdma_rs_dev_put(struct net_device *netdev)
{
	dev_put(netdev);
}

/* For src/rdma. */

struct ib_device *rdma_rs_alloc_device(size_t size, struct net *net)
{
	return _ib_alloc_device(size, net ?: &init_net);
}

/* A namespace that ends gives its devices back a grace period before it is freed. */
u64 rdma_rs_device_net_cookie(struct ib_device *device)
{
	guard(rcu)();
	return read_pnet_rcu(&device->coredev.rdma_net)->net_cookie;
}

void rdma_rs_ibdev_dbg(void *site, struct ib_device *device, const void *arguments)
{
#ifdef CONFIG_DYNAMIC_DEBUG
	struct _ddebug *descriptor = site;

	__dynamic_ibdev_dbg(descriptor, device, "%pA\n", arguments);
	__dynamic_dump_stack((*descriptor));
#endif
}

struct device *rdma_rs_device_of(struct ib_device *device)
{
	return &device->dev;
}

struct ib_device *rdma_rs_kobj_to_ibdev(struct kobject *object)
{
	return rdma_device_to_ibdev(kobj_to_dev(object));
}

struct ib_device *rdma_rs_device_to_ibdev(struct device *device)
{
	return rdma_device_to_ibdev(device);
}

enum ib_mtu rdma_rs_iboe_get_mtu(int mtu)
{
	return iboe_get_mtu(mtu);
}

const u32 RDMA_RS_CORE_PORT_ROCE_V2 = RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP;

struct ib_udata *rdma_rs_bundle_udata(struct uverbs_attr_bundle *attrs)
{
	return &attrs->driver_udata;
}

struct ib_ucontext *rdma_rs_udata_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

/* The core cleans up after a process with a bundle that belongs to no system call. */
bool rdma_rs_udata_has_call(struct ib_udata *udata)
{
	struct uverbs_attr_bundle *attrs = rdma_udata_to_uverbs_attr_bundle(udata);

	return attrs->ucore.inbuf || !bitmap_empty(attrs->attr_present, UVERBS_API_ATTR_BKEY_LEN);
}

/* An object joins the list of its file once its creation has succeeded. */
bool rdma_rs_uobject_is_committed(struct ib_uobject *uobject)
{
	return !list_empty(&uobject->list);
}

struct ib_device *rdma_rs_ufile_device(struct ib_uverbs_file *ufile)
{
	return ufile->ucontext->device;
}

/* Returns the next object of one kind after `last`, or the first if that is NULL. */
struct ib_uobject *rdma_rs_next_uobject(struct ib_uverbs_file *ufile, struct ib_uobject *last,
					u32 kind)
{
	last = list_prepare_entry(last, &ufile->uobjects, list);
	list_for_each_entry_continue(last, &ufile->uobjects, list)
		if (uobj_get_object_id(last) == kind)
			return last;
	return NULL;
}

/* Pads a short request with zeros, and takes a long one only if it ends in zeros. */
int rdma_rs_udata_read(struct ib_udata *udata, void *request, size_t size)
{
	int error = copy_struct_from_user(request, size, udata->inbuf, udata->inlen);

	return error == -E2BIG ? -EOPNOTSUPP : error;
}

/* Cuts the response to the room that there is, and clears any more room. */
int rdma_rs_udata_write(struct ib_udata *udata, const void *response, size_t size)
{
	return copy_struct_to_user(udata->outbuf, udata->outlen, response, size, NULL);
}

struct ib_umem *rdma_rs_umem_get_va(struct ib_device *device, unsigned long address, size_t size,
				    int access)
{
	return ib_umem_get_va(device, address, size, access);
}

struct ib_umem_dmabuf *rdma_rs_dmabuf_get_revocable_and_lock(struct ib_device *device,
							     unsigned long offset, size_t size,
							     int fd, int access)
{
	return ib_umem_dmabuf_get_pinned_revocable_and_lock(device, offset, size, fd, access);
}

void rdma_rs_dmabuf_set_revoke_locked(struct ib_umem_dmabuf *umem, void (*revoke)(void *), void *data)
{
	ib_umem_dmabuf_set_revoke_locked(umem, revoke, data);
}

void rdma_rs_dmabuf_lock(struct ib_umem_dmabuf *umem)
{
	ib_umem_dmabuf_revoke_lock(umem);
}

void rdma_rs_dmabuf_unlock(struct ib_umem_dmabuf *umem)
{
	ib_umem_dmabuf_revoke_unlock(umem);
}

/* The reverse of ib_umem_copy_from(), which the core lacks. */
int rdma_rs_umem_copy_to(struct ib_umem *umem, size_t offset, const void *source, size_t length)
{
	struct sg_table *table = &umem->sgt_append.sgt;

	if (!umem->writable || umem->is_dmabuf || offset > umem->length ||
	    length > umem->length - offset)
		return -EINVAL;
	sg_pcopy_from_buffer(table->sgl, table->orig_nents, source, length,
			     offset + ib_umem_offset(umem));
	return 0;
}

/* Takes a reference to each of the first `count` pages, and stores its address. Returns how many. */
size_t rdma_rs_umem_get_pages(struct ib_umem *umem, const void **pages, size_t count)
{
	struct sg_page_iter iter;
	size_t taken = 0;

	if (umem->is_dmabuf || umem->is_odp || ib_umem_offset(umem))
		return 0;
	for_each_sgtable_page(&umem->sgt_append.sgt, &iter, 0) {
		if (taken == count)
			break;
		get_page(sg_page_iter_page(&iter));
		pages[taken++] = page_address(sg_page_iter_page(&iter));
	}
	return taken;
}

void rdma_rs_put_page_at(const void *address)
{
	put_page(virt_to_page(address));
}

unsigned long rdma_rs_umem_find_best_pgsz(struct ib_umem *umem, u64 sizes, u64 iova)
{
	return ib_umem_find_best_pgsz(umem, sizes, iova);
}

void rdma_rs_umem_block_iter_start(struct ib_block_iter *iter, struct ib_umem *umem,
				   unsigned long page_size)
{
	__rdma_umem_block_iter_start(iter, umem, page_size);
}

/*
 * As __rdma_block_iter_next(), but also passes the blocks that follow in the same entry of the
 * list. Returns how many adjoining blocks start at __dma_addr, which is 0 at the end.
 */
size_t rdma_rs_block_iter_next_run(struct ib_block_iter *iter)
{
	struct scatterlist *entry = iter->__sg;
	unsigned int more;

	if (!__rdma_block_iter_next(iter))
		return 0;
	if (iter->__sg != entry)
		return 1;
	/* An entry's last block can reach into the next entry, so it is left to the core. */
	more = (u64)(sg_dma_len(entry) - iter->__sg_advance - 1) >> iter->__pg_bit;
	iter->__sg_advance += (u64)more << iter->__pg_bit;
	return 1 + (size_t)more;
}

enum rdma_network_type rdma_rs_gid_network_type(const struct ib_gid_attr *attr)
{
	return rdma_gid_attr_network_type(attr);
}

u16 rdma_rs_get_udp_sport(u32 flow_label, u32 local_qpn, u32 remote_qpn)
{
	return rdma_get_udp_sport(flow_label, local_qpn, remote_qpn);
}

pgprot_t rdma_rs_pgprot_noncached(const struct vm_area_struct *vma)
{
	return pgprot_noncached(vma->vm_page_prot);
}

pgprot_t rdma_rs_pgprot_writecombine(const struct vm_area_struct *vma)
{
	return pgprot_writecombine(vma->vm_page_prot);
}

struct rdma_user_mmap_entry *rdma_rs_mmap_entry_get(struct ib_ucontext *context,
						    struct vm_area_struct *vma)
{
	return rdma_user_mmap_entry_get(context, vma);
}

void *rdma_rs_nest_start_driver(struct sk_buff *message)
{
	return nla_nest_start_noflag(message, RDMA_NLDEV_ATTR_DRIVER);
}

void rdma_rs_nest_end(struct sk_buff *message, void *nest)
{
	nla_nest_end(message, nest);
}

/*
 * By the real id. A dump goes on in whoever reads the socket, and anybody can make that a setuid
 * program.
 */
bool rdma_rs_current_is_host_root(void)
{
	return uid_eq(current_uid(), GLOBAL_ROOT_UID) &&
	       ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN);
}

bool rdma_rs_restrack_is_own(struct rdma_restrack_entry *res)
{
	return !rdma_is_kernel_res(res) && uid_eq(task_uid(res->task), current_uid());
}

/* The core gives the thread's id, which is 0 once that thread has ended. */
u32 rdma_rs_restrack_pid(struct rdma_restrack_entry *res)
{
	return rdma_is_kernel_res(res) ? 0 : task_tgid_vnr(res->task);
}

bool rdma_rs_restrack_hide(struct rdma_restrack_entry *res)
{
	return compat_restrack_hide(res);
}

void rdma_rs_restrack_show(struct rdma_restrack_entry *res)
{
	compat_restrack_show(res);
}

const char *rdma_rs_pd_kern_name(const struct ib_pd *pd)
{
	return pd->res.kern_name;
}

/* For src/rdma/stats. */

const size_t RDMA_RS_NLMSG_GOODSIZE = NLMSG_GOODSIZE;

/* The kernel does not export mutex_get_owner(). The low three bits of `owner` are flags. */
bool rdma_rs_holds_mutex(struct mutex *lock)
{
#ifdef CONFIG_PREEMPT_RT
	return rt_mutex_owner(&lock->rtmutex) == current;
#else
	return (atomic_long_read(&lock->owner) & ~7UL) == (unsigned long)current;
#endif
}

unsigned int rdma_rs_lifespan_ms(const struct rdma_hw_stats *stats)
{
	return jiffies_to_msecs(READ_ONCE(stats->lifespan));
}

bool rdma_rs_binds_automatically(const struct rdma_counter *counter)
{
	const struct ib_port_data *port = &counter->device->port_data[counter->port];

	return READ_ONCE(port->port_counter.mode.mode) == RDMA_COUNTER_MODE_AUTO;
}

void rdma_rs_counter_get(struct rdma_counter *counter)
{
	kref_get(&counter->kref);
}

void rdma_rs_counter_unbind_qp(struct ib_qp *qp)
{
	compat_counter_unbind_qp(qp);
}

struct ib_qp *rdma_rs_qp_get(struct ib_device *device, u32 number)
{
	struct rdma_restrack_entry *res = rdma_restrack_get_byid(device, RDMA_RESTRACK_QP, number);

	return IS_ERR(res) ? NULL : container_of(res, struct ib_qp, res);
}

bool rdma_rs_qp_has_restrack_ref(struct ib_qp *qp)
{
	return kref_read(&qp->res.kref) > 1;
}

void rdma_rs_qp_put(struct ib_qp *qp)
{
	rdma_restrack_put(&qp->res);
}

/* The core reads this without a lock, and follows it to the counter's id. */
void rdma_rs_set_qp_counter(struct ib_qp *qp, struct rdma_counter *counter)
{
	smp_store_release(&qp->counter, counter);
}

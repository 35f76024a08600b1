// SPDX-License-Identifier: GPL-2.0
/*
 * Tests of the verbs that only kernel users reach. To run one case:
 *
 *	echo DEVICE GID_INDEX CASE COUNT > /sys/kernel/debug/kverbs
 *
 * The write fails if the case does, and the kernel's log says why.
 */

#include <linux/debugfs.h>
#include <linux/module.h>

#include "kverbs.h"

#define CASE(name_, ...) { .name = #name_, .run = case_##name_, __VA_ARGS__ }

static const struct test_case {
	const char *name;
	int (*run)(struct pair *pair);
	bool datagram;
	bool core_polls;
} cases[] = {
	CASE(send),
	CASE(batch),
	CASE(scatter),
	CASE(inline_data),
	CASE(immediate),
	CASE(datagram, .datagram = true),
	CASE(query_datagram_qp, .datagram = true),
	CASE(fast_registration),
	CASE(local_invalidate),
	CASE(remote_invalidate),
	CASE(atomics),
	CASE(notify),
	CASE(flush),
	CASE(drain, .core_polls = true),
	CASE(full_queues),
	CASE(bad_requests),
	CASE(reuse_after_reset),
	CASE(pool_leave, .datagram = true),
	CASE(pool_wait, .datagram = true),
	CASE(atomic_ah, .datagram = true),
	CASE(cost),
};

static struct dentry *control, *steps;

/* Held while a case runs, so that its device stays. */
static DEFINE_MUTEX(devices_lock);
static DEFINE_XARRAY(devices);

static int add_device(struct ib_device *device)
{
	return xa_insert(&devices, device->index, device, GFP_KERNEL);
}

static void remove_device(struct ib_device *device, void *unused)
{
	guard(mutex)(&devices_lock);
	xa_erase(&devices, device->index);
}

static struct ib_client client = { .name = "kverbs", .add = add_device, .remove = remove_device };

/* The device stays until ib_device_put(). */
struct ib_device *kverbs_get_device(const char *name)
{
	struct ib_device *device;
	unsigned long index;

	guard(mutex)(&devices_lock);
	xa_for_each(&devices, index, device)
		if (!strcmp(dev_name(&device->dev), name) && ib_device_try_get(device))
			return device;
	return NULL;
}

static int run_case(const struct test_case *test, const char *device_name, struct pair *pair)
{
	unsigned long index;
	int error;

	pair->type = test->datagram ? IB_QPT_UD : IB_QPT_RC;
	pair->core_polls = test->core_polls;

	guard(mutex)(&devices_lock);
	xa_for_each(&devices, index, pair->device) {
		if (strcmp(dev_name(&pair->device->dev), device_name))
			continue;
		error = pair_open(pair) ?: test->run(pair);
		pair_close(pair);
		return error;
	}
	return -ENODEV;
}

static ssize_t control_write(struct file *file, const char __user *text, size_t size, loff_t *at)
{
	char line[128] = {}, device[64], name[32];
	struct pair pair = {};

	if (size >= sizeof(line))
		return -E2BIG;
	if (copy_from_user(line, text, size))
		return -EFAULT;
	if (sscanf(line, "%63s %d %31s %u", device, &pair.gid_index, name, &pair.count) != 4)
		return -EINVAL;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (!strcmp(cases[i].name, name))
			return run_case(&cases[i], device, &pair) ?: size;
	return -ENOENT;
}

static const struct file_operations control_ops = { .owner = THIS_MODULE, .write = control_write };

static int __init kverbs_init(void)
{
	int error = ib_register_client(&client);

	if (error)
		return error;
	control = debugfs_create_file("kverbs", 0200, NULL, NULL, &control_ops);
	steps = debugfs_create_file("kverbs-steps", 0600, NULL, NULL, &steps_ops);
	return 0;
}

static void __exit kverbs_exit(void)
{
	debugfs_remove(steps);
	debugfs_remove(control);
	ib_unregister_client(&client);
}

module_init(kverbs_init);
module_exit(kverbs_exit);
MODULE_DESCRIPTION("Tests of kernel RDMA verbs");
MODULE_LICENSE("GPL");

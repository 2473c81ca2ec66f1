/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef GPUSHARE_INTERNAL_H
#define GPUSHARE_INTERNAL_H

#include <linux/gpushare.h>
#include <linux/miscdevice.h>

#include "compat.h"

/* Regions start and end on a block. */
#define GPUSHARE_BLOCK_SIZE SZ_2M
#define GPUSHARE_BLOCK_PAGES (GPUSHARE_BLOCK_SIZE / PAGE_SIZE)

/* The region is made of allocations of this many pages, and holds one reference on each. */
#define GPUSHARE_FOLIO_PAGES (COMPAT_HUGE_FOLIOS ? GPUSHARE_BLOCK_PAGES : 1)

/*
 * Every field is set before the device can be opened, and stays until the module goes. Open files,
 * mappings and dma-bufs each hold the module, so nothing here needs a lock or a count.
 */
struct gpushare_device {
	char name[20];
	unsigned long pfn; /* before reservation: where it must be, or 0 for anywhere */
	unsigned long nr_pages;
	int node; /* before reservation: where it must be, or NUMA_NO_NODE */
	bool reserved;
	struct inode *inode; /* what the pages belong to; NULL until the device is created */
	struct file *control;
	struct miscdevice misc;
};

static inline u64 gpushare_size(const struct gpushare_device *gs)
{
	return (u64)gs->nr_pages << PAGE_SHIFT;
}

/* reserve.c */
int gpushare_reserve(struct gpushare_device *gs);
void gpushare_unreserve(struct gpushare_device *gs);

/* mapping.c */
int gpushare_fs_mount(void);
void gpushare_fs_unmount(void);
int gpushare_inode_create(struct gpushare_device *gs);
void gpushare_inode_destroy(struct gpushare_device *gs);
int gpushare_mmap(struct vm_area_struct *vma, unsigned long pfn, unsigned long nr_pages, bool huge);

/* device.c */
int gpushare_device_create(struct gpushare_device *gs);
void gpushare_device_destroy(struct gpushare_device *gs);
void gpushare_devices_enable(void);

/* dmabuf.c, which is built only with CONFIG_DMA_SHARED_BUFFER */
int gpushare_dmabuf_export(struct gpushare_device *gs, const struct gpushare_ioc_dmabuf *args);

#endif

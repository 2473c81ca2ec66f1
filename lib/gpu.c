// SPDX-License-Identifier: MIT
/* The GPU calls on objects. */
#include "object.h"

int gs_object_pin(struct gpushare_object *object, void *stream)
{
	int err;

	if (stream == GPUSHARE_NO_STREAM)
		return gs_fail(EINVAL, "a copy needs a stream");
	err = gs_view_pin(object->view, stream);
	if (err)
		return gs_explain(err, "cannot pin %s", GS_SIZE(object->view->extent.size));
	if (object->hold_epoch == gs_process_epoch && !object->view->extent.on_gpu)
		atomic_store_explicit(object->pinned_mark, 1, memory_order_relaxed);
	return 0;
}

int gpushare_object_pin(struct gpushare_object *object)
{
	return gs_object_pin(object, NULL);
}

int gpushare_object_is_pinned(const struct gpushare_object *object)
{
	const struct gs_view *view = object->view;

	return !view->extent.on_gpu && gs_view_on_gpu(view) && gs_cuda()->is_pinned(view->base);
}

int gpushare_object_device_pointer(struct gpushare_object *object, void **pointer, int *device)
{
	int ignored, err = gs_object_pin(object, NULL);

	if (err)
		return err;
	return gs_cuda()->device_pointer(object->data, NULL, pointer, device ? device : &ignored);
}

static int prepare_copy(struct gpushare_object *object, uint64_t offset, uint64_t size,
			bool writing, void *stream)
{
	int err = gs_object_check_range(object, offset, size, writing);

	return err ? err : gs_object_pin(object, stream);
}

int gpushare_object_upload(struct gpushare_object *object, uint64_t offset, void *to, uint64_t size,
			   void *stream)
{
	int err = prepare_copy(object, offset, size, false, stream);

	return err ? err : gs_cuda()->copy(to, object->data + offset, size, stream);
}

int gpushare_object_download(struct gpushare_object *object, uint64_t offset, const void *from,
			     uint64_t size, void *stream)
{
	int err = prepare_copy(object, offset, size, true, stream);

	return err ? err : gs_cuda()->copy(object->data + offset, from, size, stream);
}

int gpushare_stream_synchronize(void *stream)
{
	const struct gs_cuda *cuda;

	if (stream == GPUSHARE_NO_STREAM)
		return 0;
	cuda = gs_cuda();
	return cuda ? cuda->wait_stream(stream) : -ENODEV;
}

int gpushare_gpu_count(void)
{
	const struct gs_cuda *cuda = gs_cuda();

	return cuda ? cuda->count() : -ENODEV;
}

int gpushare_gpu_get_info(int device, struct gpushare_gpu_info *info)
{
	int count = gpushare_gpu_count();

	if (count < 0)
		return count;
	if (device < 0 || device >= count)
		return gs_fail(ENODEV, "there is no GPU %d: this process sees %d", device, count);
	*info = (struct gpushare_gpu_info){ .node = -1 };
	return gs_cuda()->describe(device, info);
}

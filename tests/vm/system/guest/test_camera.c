// SPDX-License-Identifier: MIT
/*
 * The kernel's vivid camera captures into exported objects. Its first device writes through vmap;
 * its second maps the buffer for DMA, and refuses one that is not contiguous.
 */
#include <fcntl.h>
#include <linux/videodev2.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "support.h"

#define WIDTH 640
#define HEIGHT 360
#define FRAME ((size_t)WIDTH * HEIGHT * 3)
#define BUFFERS 4
#define FILLERS_MAX 1024
/* vivid's "OSD Text Mode", and its choice that draws no changing text on a frame. */
#define OSD_TEXT_MODE 0x00f0f001
#define OSD_NONE 2

/* A frame as captured into the driver's own memory. */
static uint8_t reference[FRAME];

static int open_camera(const char *path, enum v4l2_memory memory)
{
	struct v4l2_format format = {
		.type = V4L2_BUF_TYPE_VIDEO_CAPTURE,
		.fmt.pix = { .width = WIDTH, .height = HEIGHT, .pixelformat = V4L2_PIX_FMT_RGB24 },
	};
	struct v4l2_requestbuffers request = { .count = BUFFERS,
					       .type = format.type,
					       .memory = memory };
	struct v4l2_control text = { .id = OSD_TEXT_MODE, .value = OSD_NONE };
	int camera = open(path, O_RDWR | O_CLOEXEC);

	assert_ok(camera);
	assert_ok(ioctl(camera, VIDIOC_S_CTRL, &text));
	assert_ok(ioctl(camera, VIDIOC_S_FMT, &format));
	assert_int_equal(format.fmt.pix.sizeimage, FRAME);
	assert_ok(ioctl(camera, VIDIOC_REQBUFS, &request));
	return camera;
}

static struct v4l2_buffer describe(enum v4l2_memory memory, unsigned int index)
{
	return (struct v4l2_buffer){ .type = V4L2_BUF_TYPE_VIDEO_CAPTURE,
				     .memory = memory,
				     .index = index };
}

/* Leaves the driver with the only reference to the dma-buf. */
static int queue_object(int camera, unsigned int index, struct gpushare_object *object,
			uint32_t flags)
{
	struct v4l2_buffer buffer = describe(V4L2_MEMORY_DMABUF, index);
	int result;

	buffer.m.fd = gpushare_object_export_dmabuf(object, flags);
	assert_gpushare(buffer.m.fd);
	result = ioctl(camera, VIDIOC_QBUF, &buffer);
	close(buffer.m.fd);
	return result;
}

static void capture_queued(int camera, enum v4l2_memory memory)
{
	int type = V4L2_BUF_TYPE_VIDEO_CAPTURE;

	assert_ok(ioctl(camera, VIDIOC_STREAMON, &type));
	for (int i = 0; i < BUFFERS; i++) {
		struct v4l2_buffer buffer = describe(memory, 0);

		assert_ok(ioctl(camera, VIDIOC_DQBUF, &buffer));
		assert_false(buffer.flags & V4L2_BUF_FLAG_ERROR);
		assert_int_equal(buffer.bytesused, FRAME);
	}
}

static int set_up(void **state)
{
	int camera = open_camera("/dev/video0", V4L2_MEMORY_MMAP);
	struct v4l2_buffer buffer;
	uint8_t *frame;

	for (int i = 0; i < BUFFERS; i++) {
		buffer = describe(V4L2_MEMORY_MMAP, i);
		assert_ok(ioctl(camera, VIDIOC_QBUF, &buffer));
	}
	capture_queued(camera, V4L2_MEMORY_MMAP);
	assert_ok(ioctl(camera, VIDIOC_QUERYBUF, &buffer));
	frame = mmap(NULL, FRAME, PROT_READ, MAP_SHARED, camera, buffer.m.offset);
	assert_ok(frame);
	memcpy(reference, frame, FRAME);
	/* Colour bars, so not one byte throughout. */
	assert_int_not_equal(memcmp(reference, reference + 1, FRAME - 1), 0);
	munmap(frame, FRAME);
	close(camera);
	return open_pool(state);
}

static void capture_into_objects(const char *path)
{
	static const char *const names[BUFFERS] = { "frame0", "frame1", "frame2", "frame3" };
	int camera = open_camera(path, V4L2_MEMORY_DMABUF);
	struct gpushare_object *frames[BUFFERS];

	for (int i = 0; i < BUFFERS; i++) {
		frames[i] = make_object(names[i], FRAME);
		assert_ok(queue_object(camera, i, frames[i], 0));
	}
	capture_queued(camera, V4L2_MEMORY_DMABUF);
	for (int i = 0; i < BUFFERS; i++) {
		assert_others_read(names[i], reference, FRAME);
		gpushare_object_close(frames[i]);
	}
	close(camera);
}

static void frames_arrive_through_vmap(UNUSED void **state)
{
	capture_into_objects("/dev/video0");
}

static void frames_arrive_through_a_contiguous_dma_map(UNUSED void **state)
{
	capture_into_objects("/dev/video1");
}

static void a_read_only_export_is_not_captured_into(UNUSED void **state)
{
	struct gpushare_object *frame = make_object(NULL, FRAME);
	int camera = open_camera("/dev/video1", V4L2_MEMORY_DMABUF);

	assert_int_equal(queue_object(camera, 0, frame, GPUSHARE_READ_ONLY), -1);
	close(camera);
	gpushare_object_close(frame);
}

static size_t fill_pool(struct gpushare_object **fillers)
{
	size_t count = 0;

	while (!gpushare_object_create(pool, NULL, FRAME, NULL, &fillers[count]))
		assert_true(++count < FILLERS_MAX);
	return count;
}

static void close_untouched(struct gpushare_object **fillers, size_t count)
{
	static const uint8_t zeros[FRAME];

	for (size_t i = 0; i < count; i++) {
		assert_int_equal(memcmp(gpushare_object_data(fillers[i]), zeros, FRAME), 0);
		gpushare_object_close(fillers[i]);
	}
}

static size_t room_for_frames(void)
{
	struct gpushare_object *fillers[FILLERS_MAX];
	size_t count = fill_pool(fillers);

	close_untouched(fillers, count);
	return count;
}

static void memory_is_not_reused_while_the_camera_holds_it(UNUSED void **state)
{
	int camera = open_camera("/dev/video0", V4L2_MEMORY_DMABUF);
	struct gpushare_object *fillers[FILLERS_MAX];
	size_t room = room_for_frames();
	pid_t exporter = fork();
	int status;

	if (!exporter) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		for (int i = 0; i < BUFFERS; i++)
			assert_ok(queue_object(camera, i, make_object(NULL, FRAME), 0));
		raise(SIGKILL);
	}
	assert_ok(waitpid(exporter, &status, 0));
	assert_int_equal(WTERMSIG(status), SIGKILL);
	assert_gpushare(gpushare_pool_check(pool, NULL, NULL));

	assert_int_equal(fill_pool(fillers), room - BUFFERS);
	capture_queued(camera, V4L2_MEMORY_DMABUF);
	close_untouched(fillers, room - BUFFERS);

	close(camera);
	assert_int_equal(room_for_frames(), room);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(frames_arrive_through_vmap),
		cmocka_unit_test(frames_arrive_through_a_contiguous_dma_map),
		cmocka_unit_test(a_read_only_export_is_not_captured_into),
		cmocka_unit_test(memory_is_not_reused_while_the_camera_holds_it),
	};

	return cmocka_run_group_tests_name("camera", tests, set_up, close_pool);
}

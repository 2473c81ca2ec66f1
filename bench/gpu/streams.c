// SPDX-License-Identifier: MIT
/* Messages from producers that have no CUDA and write every byte, to workers that upload them. */
#include <sys/mman.h>

#include "cases.h"

#define PRODUCERS 8
#define WORKERS_MAX 2
#define BATCH_MAX 2048
#define ROUNDS 9
/* Untimed, to use up the messages that piled up between rounds. */
#define LEAD_IN (20 * MS)
#define ROUND_TIME (100 * MS)

struct stream_case {
	uint64_t size;
	uint32_t slots, loan_batch, upload_batch, workers;
	struct gpushare_channel *channel;
	struct child producers[PRODUCERS], processes[WORKERS_MAX];
};

static void produce(long argument)
{
	struct stream_case *work = (void *)argument;
	static struct gpushare_message loans[BATCH_MAX];
	uint64_t seed = hear(parent);

	for (;;) {
		int count = result_of(gpushare_channel_loan(work->channel, loans, work->loan_batch,
							    GPUSHARE_FOREVER));

		for (int i = 0; i < count; i++, seed += PRODUCERS) {
			fill(loans[i].data, work->size, seed);
			memcpy(loans[i].meta, &seed, sizeof(seed));
		}
		ok(gpushare_channel_publish(work->channel, loans, count));
	}
}

struct worker {
	struct stream_case *work;
	cudaStream_t stream;
	char *device;
	char *idle_frames; /* what the copies with no producers read */
	struct gpushare_message messages[BATCH_MAX];
};

/* Queues one batch's copies, describes it in .messages, and returns its length. */
typedef int upload_method(struct worker *worker);

static int upload_ours(struct worker *worker)
{
	struct stream_case *work = worker->work;

	return result_of(gpushare_channel_upload(work->channel, worker->messages,
						 work->upload_batch, worker->device, work->size,
						 worker->stream, 20 * SECOND));
}

/* The peers take their messages from the same channel, so only the way of copying differs. */
static int receive(struct worker *worker)
{
	return result_of(gpushare_channel_receive(worker->work->channel, worker->messages,
						  worker->work->upload_batch, 20 * SECOND));
}

static int release(struct worker *worker, int count)
{
	ok(gpushare_channel_release_after(worker->work->channel, worker->messages, count,
					  worker->stream));
	return count;
}

static int upload_each(struct worker *worker)
{
	uint64_t size = worker->work->size;
	int count = receive(worker);

	for (int i = 0; i < count; i++)
		CU(cudaMemcpyAsync(worker->device + i * size, worker->messages[i].data, size,
				   cudaMemcpyHostToDevice, worker->stream));
	return release(worker, count);
}

#if CUDART_VERSION >= 13000
static int upload_cuda_batch(struct worker *worker)
{
	struct cudaMemcpyAttributes attributes = { .srcAccessOrder =
							   cudaMemcpySrcAccessOrderStream };
	const void *sources[BATCH_MAX];
	void *targets[BATCH_MAX];
	size_t sizes[BATCH_MAX], first = 0;
	int count = receive(worker);

	for (int i = 0; i < count; i++) {
		sizes[i] = worker->work->size;
		sources[i] = worker->messages[i].data;
		targets[i] = worker->device + i * sizes[i];
	}
	CU(cudaMemcpyBatchAsync(targets, sources, sizes, count, &attributes, &first, 1,
				worker->stream));
	return release(worker, count);
}
#else
#define upload_cuda_batch NULL
#endif

/* The link's limit: no producers, no channel, and small frames go as one copy. */
static int upload_idle_frames(struct worker *worker)
{
	uint64_t size = worker->work->size, slots = worker->work->slots;
	uint64_t frames = slots < BATCH_MAX ? slots : BATCH_MAX;
	uint64_t piece = size < MIB ? frames * size : size;

	if (!worker->idle_frames) {
		CU(cudaHostAlloc((void **)&worker->idle_frames, frames * size, 0));
		for (uint64_t i = 0; i < frames; i++)
			fill(worker->idle_frames + i * size, size, i);
	}
	for (uint64_t i = 0; i < frames; i++) {
		if (i * size % piece == 0)
			CU(cudaMemcpyAsync(worker->device + i * size,
					   worker->idle_frames + i * size, piece,
					   cudaMemcpyHostToDevice, worker->stream));
		memcpy(worker->messages[i].meta, &i, sizeof(i));
	}
	return frames;
}

/* Returns the messages moved, and the length of the last batch in @last. */
static uint64_t upload_for(struct worker *worker, upload_method *method, int64_t time, int *last)
{
	int64_t end = now() + time;
	uint64_t total = 0;

	do {
		*last = method(worker);
		total += *last;
	} while (now() < end);
	CU(cudaStreamSynchronize(worker->stream));
	return total;
}

/* Told a method, runs a round and answers with its start, its end and the bytes moved. */
static void work_rounds(long argument)
{
	static struct worker worker;
	struct stream_case *work = (void *)argument;

	worker.work = work;
	worker.stream = gpu_start();
	worker.device = gpu_alloc(work->slots * work->size);
	ok(gpushare_object_pin(gpushare_channel_object(work->channel)));
	tell(parent, 0);
	for (;;) {
		upload_method *method = (upload_method *)hear(parent);
		int64_t start, end;
		uint64_t total;
		int last;

		upload_for(&worker, method, LEAD_IN, &last);
		start = now();
		total = upload_for(&worker, method, ROUND_TIME, &last);
		end = now();
		for (int i = 0; i < last; i++) {
			uint64_t seed;

			memcpy(&seed, worker.messages[i].meta, sizeof(seed));
			assert_filled_on_gpu(worker.device + i * work->size, work->size, seed,
					     worker.stream);
		}
		tell(parent, start);
		tell(parent, end);
		tell(parent, total * work->size);
	}
}

struct entrant {
	const char *name;
	upload_method *method;
	uint32_t workers;
	struct stream_case *work;
};

static const struct entrant idle_copies = { "cudaHostAlloc copies alone", upload_idle_frames, 1,
					    NULL };

static double stream_round(void *argument)
{
	struct entrant *entrant = argument;
	struct child *workers = entrant->work->processes;
	uint64_t first = UINT64_MAX, last = 0, bytes = 0;

	for (uint32_t i = 0; i < entrant->workers; i++)
		tell(workers[i], (uintptr_t)entrant->method);
	for (uint32_t i = 0; i < entrant->workers; i++) {
		uint64_t start = hear(workers[i]), end = hear(workers[i]);

		first = start < first ? start : first;
		last = end > last ? end : last;
		bytes += hear(workers[i]);
	}
	return (double)bytes / (double)(last - first);
}

static void start_stream(struct stream_case *work)
{
	work->channel = temporary_queue(bench_pool(0), NULL, work->slots, work->size);
	for (int i = 0; i < PRODUCERS; i++) {
		work->producers[i] = fork_child(produce, (long)work);
		tell(work->producers[i], i);
	}
	for (uint32_t i = 0; i < work->workers; i++)
		work->processes[i] = fork_child(work_rounds, (long)work);
	for (uint32_t i = 0; i < work->workers; i++)
		hear(work->processes[i]);
}

static void stop_stream(struct stream_case *work)
{
	for (int i = 0; i < PRODUCERS; i++)
		kill_child(work->producers[i]);
	for (uint32_t i = 0; i < work->workers; i++)
		kill_child(work->processes[i]);
}

static void compare_streams(const char *name, struct stream_case work, struct entrant *entrants,
			    size_t count)
{
	struct contender contenders[3];

	start_stream(&work);
	for (size_t i = 0; i < count; i++) {
		entrants[i].work = &work;
		contenders[i] = (struct contender){ entrants[i].name,
						    entrants[i].method ? stream_round : NULL,
						    &entrants[i] };
		if (!entrants[i].method)
			printf("skipped %s against %s: it needs CUDA 13\n", name, entrants[i].name);
	}
	bench_compare(name, "GB/s", HIGHER, ROUNDS, contenders, count);
	stop_stream(&work);
}

static const struct stream_case small_messages = {
	.size = 4 * KIB,
	.slots = 8192,
	.loan_batch = 32,
	.upload_batch = BATCH_MAX,
	.workers = 1,
};

void bench_small_to_gpu(const char *name)
{
	struct entrant entrants[] = {
		{ "gpushare", upload_ours, 1, NULL },
		{ "cudaMemcpyAsync", upload_each, 1, NULL },
		{ "cudaMemcpyBatchAsync", upload_cuda_batch, 1, NULL },
	};

	compare_streams(name, small_messages, entrants, COUNT(entrants));
}

void bench_small_to_gpu_link(const char *name)
{
	struct entrant entrants[] = {
		{ "gpushare", upload_ours, 1, NULL },
		idle_copies,
	};

	compare_streams(name, small_messages, entrants, COUNT(entrants));
}

static const struct stream_case large_frames = {
	.size = 3000000,
	.slots = 32,
	.loan_batch = 1,
	.upload_batch = 2,
	.workers = 2,
};

void bench_pipeline(const char *name)
{
	struct entrant entrants[] = {
		{ "gpushare", upload_ours, 2, NULL },
		idle_copies,
	};

	compare_streams(name, large_frames, entrants, COUNT(entrants));
}

static char *bare_frames;
static _Atomic uint64_t frames_written;

static void *write_bare_frames(void *unused)
{
	for (int64_t end = now() + ROUND_TIME; now() < end;) {
		uint64_t frame = frames_written++;

		fill(bare_frames + frame % large_frames.slots * large_frames.size,
		     large_frames.size, frame);
	}
	return unused;
}

/* The producers' limit: no channel, and no GPU. The real ones first fill the channel and sleep. */
static double writing_round(void *unused)
{
	int64_t start;

	(void)unused;
	sleep_for(LEAD_IN);
	frames_written = 0;
	start = now();
	join_threads(start_threads(PRODUCERS, write_bare_frames));
	return (double)(frames_written * large_frames.size) / (double)(now() - start);
}

void bench_pipeline_writes(const char *name)
{
	struct stream_case work = large_frames;
	uint64_t size = work.slots * work.size;
	struct entrant ours = { "gpushare", upload_ours, work.workers, &work };
	const struct contender contenders[] = {
		{ ours.name, stream_round, &ours },
		{ "writing alone", writing_round, NULL },
	};

	start_stream(&work);
	bare_frames = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	must(bare_frames != MAP_FAILED);
	/* This fails only on a kernel that has no huge pages to give. */
	madvise(bare_frames, size, MADV_HUGEPAGE);
	fill(bare_frames, size, 0);
	bench_compare(name, "GB/s", HIGHER, ROUNDS, contenders, COUNT(contenders));
	stop_stream(&work);
}

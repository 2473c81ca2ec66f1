// SPDX-License-Identifier: MIT
#include "cases.h"

int main(int argc, char **argv)
{
	static const struct bench_case cases[] = {
		{ "h2d", bench_h2d },
		{ "d2h", bench_d2h },
		{ "h2d-3mb", bench_h2d_3mb },
		{ "h2d-staged", bench_h2d_staged },
		{ "cold-start", bench_cold_start },
		{ "cold-start-threaded", bench_cold_start_threaded },
		{ "attach", bench_attach },
		{ "attach-huge", bench_attach_huge },
		{ "restart", bench_restart },
		{ "first-upload", bench_first_upload },
		{ "open-pin", bench_open_pin },
		{ "process-ram", bench_process_ram },
		{ "pin-stall", bench_pin_stall },
		{ "small-to-gpu", bench_small_to_gpu },
		{ "small-to-gpu-link", bench_small_to_gpu_link },
		{ "pipeline", bench_pipeline },
		{ "pipeline-writes", bench_pipeline_writes },
	};
	const char *missing = argc == 2 ? gpu_missing() : NULL;

	if (!missing)
		return bench_main(argc, argv, cases, COUNT(cases));
	bench_skip(argv[1], missing);
	return 0;
}

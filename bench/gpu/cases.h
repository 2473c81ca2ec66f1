/* SPDX-License-Identifier: MIT */
/* Each case starts in a process that has made no CUDA call. */
#ifndef CASES_H
#define CASES_H

#include "../../tests/gpu/gpu.h"
#include "../method.h"

void bench_h2d(const char *name);
void bench_d2h(const char *name);
void bench_h2d_3mb(const char *name);
void bench_h2d_staged(const char *name);

void bench_cold_start(const char *name);
void bench_cold_start_threaded(const char *name);
void bench_attach(const char *name);
void bench_attach_huge(const char *name);
void bench_restart(const char *name);
void bench_first_upload(const char *name);

void bench_open_pin(const char *name);
void bench_process_ram(const char *name);
void bench_pin_stall(const char *name);

void bench_small_to_gpu(const char *name);
void bench_small_to_gpu_link(const char *name);
void bench_pipeline(const char *name);
void bench_pipeline_writes(const char *name);

#endif

LIBGPUSHARE(3)

; SPDX-License-Identifier: MIT

# NAME

libgpushare - pinned memory shared between processes and GPUs

# SYNOPSIS

*#include <gpushare.h>*

*cc* _program.c_ *$(pkg-config --cflags --libs gpushare)*

In CMake, *find_package(gpushare)* gives the target *gpushare::gpushare*.

# DESCRIPTION

A _pool_ is a region of RAM that many processes map and that GPUs reach by DMA.
It holds named _objects_, and _channels_ whose slots pass from process to process
with no copy. Any process may die at any time: what it held is reclaimed.

_gpushare.h_ is the reference. It describes every call, and the rules for
handles, threads, *fork*(2), timeouts and streams. The calls fall into families:

*gpushare_pool_*\*
	Open, describe, list, audit and destroy pools.

*gpushare_object_*\*
	Create, publish and open objects; pin them, copy them to and from a GPU,
	and export them as dma-bufs.

*gpushare_channel_*\*
	Loan, publish, receive and release slots, at once or behind a CUDA stream.

*gpushare_gpu_*\*, *gpushare_fence_*\*
	Describe GPUs, and wait for their work.

*gpushare_booking_*\*
	Take turns at GPU memory.

A program need not link CUDA. The library makes no CUDA call until it is asked
for the GPU, and never prints, exits or installs a signal handler.

# RETURN VALUE

0 or a count on success, and a negative errno on failure. Then
*gpushare_last_error*() gives the cause and the remedy.

# ENVIRONMENT

*GPUSHARE_POOL*
	The default pool. Without it, _/dev/gpushare_ if that exists, else the
	user's shared pool.

*GPUSHARE_KEEPER_DIR*
	The directory for the socket of the keeper, the process that keeps a pool's
	GPU memory alive. Containers that share GPU memory need one in common.

# EXAMPLES

Read what *gpushare put weights model.bin* stored, with no copy:

```
#include <stdio.h>
#include <gpushare.h>

int main(void)
{
    struct gpushare_pool *pool;
    struct gpushare_object *object;

    if (gpushare_pool_open(NULL, NULL, &pool) ||
        gpushare_object_open(pool, "weights", GPUSHARE_READ_ONLY,
                             0, &object)) {
        fputs(gpushare_last_error(), stderr);
        return 1;
    }
    fwrite(gpushare_object_data(object), 1,
           gpushare_object_size(object), stdout);
    gpushare_object_close(object);
    gpushare_pool_close(pool);
    return 0;
}
```

# SEE ALSO

*gpushare*(1), *gpushare*(4)

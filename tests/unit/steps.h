/* SPDX-License-Identifier: MIT */
/*
 * Interrupts the library, as it ships, at each of its steps in turn. A step is an instruction that
 * writes to shared memory, or either side of a system call.
 */
#ifndef TESTS_STEPS_H
#define TESTS_STEPS_H

#include <stdbool.h>

struct scenario {
	void (*arrange)(void); /* in the survivor, on a fresh pool */
	void (*prepare)(void); /* in the victim, undisturbed */
	void (*cue)(void); /* in the survivor, once the victim is prepared */
	void (*act)(void); /* in the victim: these are the steps */
	/* In the survivor, before any recovery, with the victim dead or stopped. */
	void (*carry_on)(void);
	/* In the survivor, with the victim gone. It closes what arrange opened. */
	void (*verify)(void);
};

/* The victim's count of the calls that it has finished; 0 at first. */
#define stage (*(volatile int *)board)

/*
 * For every step: SIGKILL there and, if the scenario can carry on, SIGSTOP there. After half of the
 * deaths, the process that recovers is killed too, at a random step of its own. The pool is audited
 * and emptied after each run.
 *
 * GPUSHARE_TEST_THOROUGH pairs every death with every step of its recovery, which takes hours.
 * GPUSHARE_TEST_QUICK takes a random sample of the steps.
 */
void interrupt_each_step(const struct scenario *scenario);

#endif

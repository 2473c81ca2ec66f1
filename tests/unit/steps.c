// SPDX-License-Identifier: MIT
/*
 * Writes are found from outside: the victim's shared mappings are write-protected, and each fault
 * lets one instruction through with the trap flag set. calls.c reports the system calls.
 */
#include <limits.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "calls.h"
#include "harness.h"
#include "steps.h"

#define PAGE 4096UL
#define TRAP_FLAG 0x100
#define NEVER LONG_MAX

struct plan {
	long step;
	int signal;
};

static const struct scenario *playing;
static struct plan plan;
static long steps_taken;
/* The pages that the instruction being stepped may write: a store can straddle two. */
static void *open_pages[2];
static size_t open_count;

static void take_step(void)
{
	if (steps_taken++ == plan.step)
		kill(getpid(), plan.signal);
}

static void set_trap(ucontext_t *context, bool on)
{
#ifdef __x86_64__
	greg_t *flags = &context->uc_mcontext.gregs[REG_EFL];

	*flags = on ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
#else
	(void)context, (void)on;
#endif
}

static void before_write(int number, siginfo_t *fault, void *context)
{
	void *page = (void *)((uintptr_t)fault->si_addr & ~(PAGE - 1));

	if (fault->si_code != SEGV_ACCERR || open_count == COUNT(open_pages) ||
	    mprotect(page, PAGE, PROT_READ | PROT_WRITE)) {
		signal(number, SIG_DFL);
		return;
	}
	if (!open_count)
		take_step();
	open_pages[open_count++] = page;
	set_trap(context, true);
}

static void after_write(int number, siginfo_t *trap, void *context)
{
	(void)number, (void)trap;
	while (open_count)
		mprotect(open_pages[--open_count], PAGE, PROT_READ);
	set_trap(context, false);
}

static void protect_shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[PATH_MAX + 128], access[8];
	void *start, *end;

	must(maps);
	while (fgets(line, sizeof(line), maps))
		if (sscanf(line, "%p-%p %7s", &start, &end, access) == 3 && start != board &&
		    !strcmp(access, "rw-s"))
			must(!mprotect(start, (char *)end - (char *)start, PROT_READ));
	fclose(maps);
}

static int before_call(const struct call *call)
{
	if (call->effect != LOCAL)
		take_step();
	return 0;
}

static void after_call(const struct call *call)
{
	if (call->effect == MAPS)
		protect_shared_mappings();
	if (call->effect != LOCAL)
		take_step();
}

static void run_stepwise(void (*body)(void))
{
	struct sigaction action = { .sa_flags = SA_SIGINFO, .sa_sigaction = before_write };

	tell(parent, 0);
	hear(parent);
	must(!sigaction(SIGSEGV, &action, NULL));
	action.sa_sigaction = after_write;
	must(!sigaction(SIGTRAP, &action, NULL));
	protect_shared_mappings();
	intercept_calls(before_call, after_call);
	body();
	take_step();
	tell(parent, steps_taken);
}

static void be_victim(long unused)
{
	(void)unused;
	/* A group of its own lets the survivor wait for whatever it forks. */
	setpgid(0, 0);
	if (playing->prepare)
		playing->prepare();
	run_stepwise(playing->act);
}

static void recover(void)
{
	ok(gpushare_pool_check(pool, NULL, NULL));
}

static void be_rescuer(long unused)
{
	(void)unused;
	run_stepwise(recover);
}

static struct child launch(void (*body)(long), struct plan its_plan)
{
	struct child child;

	plan = its_plan;
	hear(child = fork_child(body, 0));
	return child;
}

/* Returns how many steps the child took, or 0 if it was killed. */
static long finish(struct child child)
{
	siginfo_t end;
	long steps;

	must(!waitid(P_PID, child.pid, &end, WEXITED | WNOWAIT));
	if (end.si_code == CLD_KILLED && end.si_status == SIGKILL) {
		steps = 0;
		reap(child);
	} else {
		steps = hear(child);
		join(child);
	}
	while (waitpid(-child.pid, NULL, 0) > 0)
		continue;
	return steps;
}

static bool has_stopped(struct child child)
{
	siginfo_t change;

	must(!waitid(P_PID, child.pid, &change, WEXITED | WSTOPPED | WNOWAIT));
	return change.si_code == CLD_STOPPED;
}

/*
 * One run. @rescue_step is where the rescuer dies, or -1 for no rescuer. Returns what finish() does
 * for the last process to be let go.
 */
static long play(struct plan victims_plan, long rescue_step)
{
	struct child victim, rescuer = { 0 };
	long steps;

	set_context("%s at step %ld; the rescuer's last step is %ld",
		    strsignal(victims_plan.signal), victims_plan.step, rescue_step);
	expect_end_within(4 * PATIENCE);
	memset(board, 0, PAGE);
	remake_pool(32 * MIB);
	/* Forked first, so that it holds nothing and its fork() recovers nothing. */
	if (rescue_step >= 0)
		rescuer = launch(be_rescuer, (struct plan){ rescue_step, SIGKILL });
	if (playing->arrange)
		playing->arrange();
	victim = launch(be_victim, victims_plan);
	if (playing->cue)
		playing->cue();

	tell(victim, 0);
	if (has_stopped(victim)) {
		playing->carry_on();
		continue_child(victim);
	}
	steps = finish(victim);
	if (rescue_step >= 0) {
		tell(rescuer, 0);
		steps = finish(rescuer);
	}
	if (playing->carry_on)
		playing->carry_on();
	playing->verify();
	empty_pool();
	return steps;
}

void interrupt_each_step(const struct scenario *scenario)
{
	bool thorough = getenv("GPUSHARE_TEST_THOROUGH");
	long steps, rescue_steps, stride, runs = 0;

#ifndef __x86_64__
	skip_because("stepping is written for x86-64 only");
#endif
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	playing = scenario;
	steps = play((struct plan){ NEVER, SIGKILL }, -1);
	rescue_steps = play((struct plan){ steps / 2, SIGKILL }, NEVER);
	assert_true(steps > 2 && rescue_steps > 2);
	stride = quick ? steps / 3 : 1;

	for (long step = random_below(stride); step < steps; step += stride) {
		struct plan death = { step, SIGKILL };
		long last = 0;

		play(death, thorough || random_below(2) ? -1 : (long)random_below(rescue_steps));
		while (thorough && !play(death, last++))
			continue;
		if (scenario->carry_on)
			play((struct plan){ step, SIGSTOP }, -1);
		runs += 1 + last + !!scenario->carry_on;
	}
	printf("%ld steps, %ld runs\n", steps, runs);
}

// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "module.h"
#include "system.h"
#include "text.h"

#define NVIDIA_VENDOR "0x10de"
#define DISPLAY_CLASS "0x03"
#define FIRST_LOGIN_UID 1000
#define LOG_RECORD_SIZE 8192
/* The messages of one attempt to load come close together. */
#define LOG_BURST_US 1000000

static bool read_first_line(const char *path, char line[LINE_SIZE])
{
	FILE *file = fopen(path, "re");
	bool found = file && fgets(line, LINE_SIZE, file);

	if (file)
		fclose(file);
	line[found ? strcspn(line, "\n") : 0] = '\0';
	return found;
}

bool read_line(char line[LINE_SIZE], const char *path_format, ...)
{
	va_list args;
	char *path;
	bool found;

	va_start(args, path_format);
	path = vformat_text(path_format, args);
	va_end(args);
	found = read_first_line(path, line);
	free(path);
	return found;
}

bool file_exists(const char *path_format, ...)
{
	va_list args;
	char *path;
	bool found;

	va_start(args, path_format);
	path = vformat_text(path_format, args);
	va_end(args);
	found = !access(path, F_OK);
	free(path);
	return found;
}

const char *kernel_release(void)
{
	static struct utsname names;

	uname(&names);
	return names.release;
}

const char *user_name(void)
{
	const struct passwd *user = getpwuid(geteuid());

	return user ? user->pw_name : "USER";
}

bool has_nvidia_card(void)
{
	char line[LINE_SIZE];
	glob_t cards = { 0 };
	bool found = false;

	glob("/sys/bus/pci/devices/*", 0, NULL, &cards);
	for (size_t i = 0; i < cards.gl_pathc && !found; i++)
		found = read_line(line, "%s/vendor", cards.gl_pathv[i]) &&
			!strcmp(line, NVIDIA_VENDOR) &&
			read_line(line, "%s/class", cards.gl_pathv[i]) &&
			!strncmp(line, DISPLAY_CLASS, strlen(DISPLAY_CLASS));
	globfree(&cards);
	return found;
}

/* Under Secure Boot, distributions turn on lockdown. */
bool requires_signed_modules(void)
{
	char line[LINE_SIZE];

	return (read_line(line, "/sys/module/module/parameters/sig_enforce") && line[0] == 'Y') ||
	       (read_line(line, "/sys/kernel/security/lockdown") && !strstr(line, "[none]"));
}

static void read_remove_ipc(const char *path, bool *remove)
{
	FILE *file = fopen(path, "re");
	char line[LINE_SIZE];
	char value[8];

	if (!file)
		return;
	while (fgets(line, sizeof(line), file))
		if (sscanf(line, " RemoveIPC = %7s", value) == 1)
			*remove = !strchr("nNfF0", value[0]) && strcasecmp(value, "off");
	fclose(file);
}

static int compare_file_names(const void *a, const void *b)
{
	return strcmp(basename(*(char *const *)a), basename(*(char *const *)b));
}

bool logout_removes_shm(void)
{
	glob_t drop_ins = { 0 };
	bool remove = true;

	if (geteuid() < FIRST_LOGIN_UID || !file_exists("/run/systemd/seats") ||
	    file_exists("/var/lib/systemd/linger/%s", user_name()))
		return false;
	read_remove_ipc("/etc/systemd/logind.conf", &remove);
	/* The last file by name wins, whichever folder it is in. */
	if (!glob("/{usr/lib,run,etc}/systemd/logind.conf.d/*.conf", GLOB_BRACE, NULL, &drop_ins))
		qsort(drop_ins.gl_pathv, drop_ins.gl_pathc, sizeof(char *), compare_file_names);
	for (size_t i = 0; i < drop_ins.gl_pathc; i++)
		read_remove_ipc(drop_ins.gl_pathv[i], &remove);
	globfree(&drop_ins);
	return remove;
}

int kernel_log_open(bool at_end)
{
	int log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (log >= 0 && at_end)
		lseek(log, 0, SEEK_END);
	return log;
}

/* A record is "priority,number,microseconds,flags;message\n", and each read gives one. */
char *kernel_log_read(int log)
{
	static const char prefix[] = ";" MODULE_NAME ": ";
	unsigned long long last_time = 0;
	char record[LOG_RECORD_SIZE];
	char *messages = NULL;
	ssize_t length;

	if (log < 0)
		return NULL;
	/* EPIPE says that old records were overwritten; reading goes on after them. */
	while ((length = read(log, record, sizeof(record) - 1)) > 0 || (length && errno == EPIPE)) {
		char *earlier = messages;
		unsigned long long time;
		const char *message;

		record[length > 0 ? length : 0] = '\0';
		record[strcspn(record, "\n")] = '\0';
		message = strchr(record, ';');
		if (!message || strncmp(message, prefix, strlen(prefix)) ||
		    strstr(message, "taint") || sscanf(record, "%*u,%*u,%llu", &time) != 1)
			continue;
		message += strlen(prefix);
		if (earlier && time - last_time < LOG_BURST_US)
			messages = format_text("%s; %s", earlier, message);
		else
			messages = format_text("%s", message);
		last_time = time;
		free(earlier);
	}
	close(log);
	return messages;
}

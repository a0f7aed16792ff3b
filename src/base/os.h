// Everything that onepass needs from Linux and glibc beyond POSIX. A port to another system rewrites os.c alone.
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The CPUs and the memory that this process may use, within its affinity mask and the limits of its cgroup (v1 or v2)
// and that cgroup's parents. A fractional CPU quota is rounded up, and the file cache counts as free memory. `root`
// goes before /proc and /sys, and is "" outside tests.
unsigned os_cpu_count(const char *root);
size_t os_free_memory(const char *root);

// These two return bytes, or 0 if the system does not say.
size_t os_resident_memory(void);
size_t os_l2_cache_size(void);

bool os_has_neon(void);    // defined on AArch64 only
bool os_request_amx(void); // defined on x86-64 only: asks the kernel to save this process's AMX registers

// Whether the PCI bus has a display or 3D controller of NVIDIA's, which shows there without any driver.
bool os_has_nvidia_card(const char *root);

void os_prefer_huge_pages(void *start, size_t size);

// Frees the physical pages that hold a range. Private anonymous pages then read as zeros, and others keep their data.
void os_release_pages(const void *start, size_t size);

// Returns the usable size of a block from malloc, or 0 for NULL.
size_t os_block_size(void *block);

// Makes free() return blocks of megabytes to the system. By default glibc learns from one such block to keep that much
// in every thread's heap.
void os_return_large_blocks(void);

bool os_random(uint64_t *value);
long os_thread_id(void);

// Writes the real path of the file that holds this code, libonepass or the program, into PATH_MAX bytes.
bool os_own_path(char *path);

// An event is a descriptor that poll() finds readable from when it is signalled until it is cleared. Opening returns -1
// on failure. The second kind is signalled when one of `signals`, which the caller has blocked, arrives.
int os_event_open(void);
int os_event_open_for_signals(const sigset_t *signals);
void os_event_signal(int event);
void os_event_clear(int event);

// Accepts a connection whose socket is closed on exec.
int os_accept(int listener);

// The poll() event for a peer that has closed its sending side.
extern const short OS_POLL_PEER_CLOSED;

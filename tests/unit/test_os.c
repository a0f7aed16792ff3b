// The limits and the cards that the process finds, under a made-up /proc and /sys.
#include "scratch_folder.h"

#include <sched.h>

#include "base/numbers.h"
#include "base/os.h"

static void the_affinity_mask_counts(void **state) {
    const struct folder *root = *state;
    cpu_set_t before;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_int_equal(os_cpu_count(root->path), CPU_COUNT(&before));
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(os_cpu_count(root->path), 1);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
}

static void the_tightest_v2_limit_counts(void **state) {
    struct folder *root = *state;
    const unsigned cores = os_cpu_count(root->path);
    put(root, "proc/self/cgroup", STR("0::/pod/box\n"));
    put(root, "proc/meminfo", STR("MemTotal: 900 kB\nMemAvailable:     800 kB\n"));
    put(root, "sys/fs/cgroup/pod/box/cpu.max", STR("max 100000\n"));
    put(root, "sys/fs/cgroup/pod/box/memory.max", STR("max\n"));
    assert_int_equal(os_cpu_count(root->path), cores);
    assert_int_equal(os_free_memory(root->path), 800 * 1024);

    put(root, "sys/fs/cgroup/pod/box/cpu.max", STR("150000 100000\n"));
    assert_int_equal(os_cpu_count(root->path), min_size(cores, 2));
    put(root, "sys/fs/cgroup/pod/cpu.max", STR("20000 100000\n"));
    assert_int_equal(os_cpu_count(root->path), 1);

    put(root, "sys/fs/cgroup/pod/memory.max", STR("5000\n"));
    put(root, "sys/fs/cgroup/pod/memory.current", STR("4000\n"));
    put(root, "sys/fs/cgroup/pod/memory.stat", STR("anon 3700\ninactive_file 200\nactive_file 100\n"));
    assert_int_equal(os_free_memory(root->path), 1300);
    put(root, "sys/fs/cgroup/pod/memory.current", STR("9000\n"));
    assert_int_equal(os_free_memory(root->path), 0);
}

static void a_v1_container_finds_its_limits_at_the_top(void **state) {
    struct folder *root = *state;
    const unsigned cores = os_cpu_count(root->path);
    put(root, "proc/self/cgroup", STR("nonsense\n5:cpuset:/\n4:memory:/docker/1f\n2:cpuacct,cpu:/docker/1f\n0::/\n"));
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", STR("100000\n"));
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", STR("-1\n"));
    assert_int_equal(os_cpu_count(root->path), cores);
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", STR("100000\n"));
    assert_int_equal(os_cpu_count(root->path), 1);

    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", STR("7000\n"));
    put(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", STR("3000\n"));
    put(root, "sys/fs/cgroup/memory/memory.stat", STR("active_file 1\ntotal_inactive_file 20\ntotal_active_file 30\n"));
    assert_int_equal(os_free_memory(root->path), 4050);
}

static void an_nvidia_card_shows_on_the_bus(void **state) {
    struct folder *root = *state;
    assert_false(os_has_nvidia_card(root->path));
    put(root, "sys/bus/pci/devices/0000:00:02.0/vendor", STR("0x8086\n"));
    put(root, "sys/bus/pci/devices/0000:00:02.0/class", STR("0x030000\n"));
    put(root, "sys/bus/pci/devices/0000:01:00.1/vendor", STR("0x10de\n"));
    put(root, "sys/bus/pci/devices/0000:01:00.1/class", STR("0x040300\n"));
    assert_false(os_has_nvidia_card(root->path));
    put(root, "sys/bus/pci/devices/0000:01:00.0/vendor", STR("0x10de\n"));
    put(root, "sys/bus/pci/devices/0000:01:00.0/class", STR("0x030200\n"));
    assert_true(os_has_nvidia_card(root->path));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(the_affinity_mask_counts),
        IN_FOLDER(the_tightest_v2_limit_counts),
        IN_FOLDER(a_v1_container_finds_its_limits_at_the_top),
        IN_FOLDER(an_nvidia_card_shows_on_the_bus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

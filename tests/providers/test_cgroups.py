"""A share of a machine, on synthetic trees laid out as Docker, Slurm and lxcfs lay them out."""

import pytest

from glmon.model.metrics import Reason
from glmon.model.platform import Limits
from glmon.providers.sysroot import File
from tests.support.machines import Watch

GIBIBYTE = 1 << 30
TOP = "sys/fs/cgroup"
CPUS = "sys/devices/system/cpu"
NO_LIMIT_V1 = 9223372036854771712


@pytest.fixture
def host(tree):
    tree.write("proc/meminfo", f"MemTotal: {64 << 20} kB\nMemAvailable: {44 << 20} kB")
    return tree.cpu(count=16)


def group(tree, path, files):
    for name, content in files.items():
        tree.write(f"{TOP}/{path}/{name}", content)
    return tree


def counts(**values):
    return "\n".join(f"{key} {value}" for key, value in values.items())


def ticks(tree, seconds, busy):
    """/proc/stat after some seconds, in which each CPU was as busy as `busy` says by its number."""
    lines = {f"cpu{n}": (percent, 100 - percent) for n, percent in busy.items()}
    lines = {"cpu ": tuple(map(sum, zip(*lines.values(), strict=True))), **lines}
    text = (f"{name} {u * seconds} 0 0 {i * seconds} 0 0 0 0" for name, (u, i) in lines.items())
    return tree.write("proc/stat", "\n".join(text))


def after_a_second(tree, busy):
    watch = Watch(ticks(tree, 1, busy))
    ticks(tree, 2, busy)
    return watch, watch.step()


def test_memory_against_the_limit_beside_the_hosts(host):
    used = round(1.9 * GIBIBYTE)
    watch = Watch(group(host, "", {"memory.max": 2 * GIBIBYTE, "memory.current": used}))
    values = watch.step()
    assert (values["memory.cgroup.used"], values["memory.used"]) == (used, 20 * GIBIBYTE)
    assert watch.metrics["memory.cgroup.used"].maximum == 2 * GIBIBYTE
    assert watch.metrics["memory.used"].maximum == 64 * GIBIBYTE
    assert watch.platform.limits == Limits(memory_bytes=2 * GIBIBYTE)


def test_slurms_limit_is_on_the_job_and_so_is_the_use_less_its_cache(host):
    job = "system.slice/slurmstepd.scope/job_4749"
    host.write("proc/self/cgroup", f"0::/{job}/step_0/user/task_0")
    statistics = counts(
        file=900, shmem=300, active_file=100, inactive_file=500, slab_reclaimable=50
    )
    group(host, "system.slice", {"memory.max": 60 * GIBIBYTE, "memory.current": 9000})
    group(host, job, {"memory.max": 4000, "memory.current": 3000, "memory.stat": statistics})
    group(host, f"{job}/step_0/user", {"memory.max": 4000, "memory.current": 20})
    group(host, f"{job}/step_0/user/task_0", {"memory.max": "max", "memory.current": 10})
    values = Watch(host).step()
    assert (values["memory.cgroup.used"], values["memory.cgroup.cache"]) == (2350, 650)


@pytest.mark.parametrize("inside", ["", "/init.scope"])
def test_docker_on_v1_is_told_a_path_of_which_only_the_end_is_mounted(host, inside):
    path = f"/kubepods.slice:cri-containerd:abc{inside}"
    host.write("proc/self/cgroup", f"5:memory:{path}\n3:cpu,cpuacct:{path}\n0::/")
    statistics = counts(cache=700, inactive_file=1, total_inactive_file=500, total_active_file=100)
    files = {"memory.limit_in_bytes": 4000, "memory.usage_in_bytes": 3000}
    group(host, "memory", {**files, "memory.stat": statistics})
    group(host, f"memory{inside}", {"tasks": ""})
    quota = {"cpu.cfs_quota_us": 150_000, "cpu.cfs_period_us": 100_000, "cpuacct.usage": 0}
    group(host, "cpu,cpuacct", {**quota, "cpu.stat": counts(nr_throttled=0, throttled_time=0)})
    group(host, f"cpu,cpuacct{inside}", {"tasks": ""})
    watch = Watch(host)
    throttled = counts(nr_throttled=4, throttled_time=250_000_000)
    group(host, "cpu,cpuacct", {"cpuacct.usage": 1_200_000_000, "cpu.stat": throttled})
    values = {key: value for key, value in watch.step().items() if "cgroup" in key}
    assert values == {
        "memory.cgroup.used": 2400,
        "memory.cgroup.cache": 600,
        "cpu.cgroup.load": pytest.approx(80),
        "cpu.cgroup.throttled": pytest.approx(25),
        "cpu.cgroup.throttled_periods": pytest.approx(40),
    }
    assert watch.platform.limits == Limits(cpu_quota=1.5, memory_bytes=4000)


def test_v1_tells_of_a_pods_limit_that_is_out_of_sight(host):
    host.write("proc/self/cgroup", "5:memory:/kubepods/pod1/abc")
    files = {"memory.limit_in_bytes": NO_LIMIT_V1, "memory.usage_in_bytes": 3000}
    group(host, "memory", {**files, "memory.stat": counts(hierarchical_memory_limit=GIBIBYTE)})
    memory = Watch(host).metrics["memory.cgroup.used"]
    assert (memory.maximum, "parent" in memory.note) == (GIBIBYTE, True)


@pytest.mark.parametrize(
    ("membership", "path", "files"),
    [
        ("0::/", "", {"memory.max": "max", "cpu.max": "max 100000"}),
        ("0::/", "", {"memory.max": 65 * GIBIBYTE, "cpuset.cpus.effective": "0-15"}),
        ("0::/../other", "", {"memory.max": 4096, "cpuset.cpus.effective": "1"}),
        ("0::/", "", {"memory.max": "", "cpu.max": "5 0", "cpuset.cpus.effective": ""}),
        ("4:memory:/", "memory", {"memory.limit_in_bytes": NO_LIMIT_V1}),
        ("1:cpu:/", "cpu", {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100_000}),
    ],
)
def test_with_no_limit_of_ours_nothing_is_added(host, membership, path, files):
    watch = Watch(group(host.write("proc/self/cgroup", membership), path, files))
    assert watch.platform.limits is None
    assert not [metric_id for metric_id in watch.metrics if "cgroup" in metric_id]


def test_load_of_a_cpuset_beside_the_hosts(host):
    group(host, "", {"cpuset.cpus.effective": "3-5"})
    watch, values = after_a_second(host, {n: 100 * (3 <= n <= 5) for n in range(16)})
    assert (values["cpu.cgroup.load"], values["cpu.load"]) == (100, 18.75)
    assert watch.platform.limits.describe() == "cpuset 3-5"


@pytest.mark.parametrize("disabled", [(), ("cpu-load",)])
def test_a_cpusets_load_costs_one_read_of_proc_stat_with_or_without_the_hosts(
    host, monkeypatch, disabled
):
    group(host, "", {"cpuset.cpus.effective": "3-5"})
    busy = dict.fromkeys(range(16), 40)
    watch, paths, read = Watch(ticks(host, 1, busy), disabled_providers=disabled), [], File.read
    ticks(host, 2, busy)
    monkeypatch.setattr(File, "read", lambda file: paths.append(file.path) or read(file))
    assert (watch.step()["cpu.cgroup.load"], paths.count("proc/stat")) == (40, 1)


def test_a_cpuset_that_is_tighter_than_the_quota_is_the_limit(host):
    group(host, "", {"cpuset.cpus.effective": "3,5", "cpu.max": "400000 100000", "cpu.stat": ""})
    watch, values = after_a_second(host, {n: 10 * (n % 10) for n in range(16)})
    assert (values["cpu.cgroup.load"], watch.platform.limits) == (40, Limits((3, 5)))


def test_a_quota_spent_at_the_start_of_each_period_reads_as_full_throughout(host):
    group(host, "", {"cpu.max": "50000 100000", "cpu.stat": counts(usage_usec=0)})
    watch, seen = Watch(host), []
    for step in range(6):
        group(host, "", {"cpu.stat": counts(usage_usec=50_000 * (step // 2 + 1))})
        seen.append(watch.step(0.05)["cpu.cgroup.load"])
    assert seen == pytest.approx([100] * 6)
    assert watch.step(0.05)["cpu.cgroup.load"] == pytest.approx(0, abs=1e-6)


def test_throttling_by_a_parents_larger_quota_counts_and_can_pass_100(host):
    host.write("proc/self/cgroup", "0::/pod/ours")
    idle = counts(usage_usec=0, nr_throttled=0, throttled_usec=0)
    group(host, "pod", {"cpu.max": "400000 100000", "cpu.stat": idle})
    watch = Watch(group(host, "pod/ours", {"cpu.max": "200000 100000", "cpu.stat": idle}))
    group(host, "pod", {"cpu.stat": counts(nr_throttled=10, throttled_usec=3_000_000)})
    assert watch.step()["cpu.cgroup.throttled"] == pytest.approx(300)
    assert watch.platform.limits.describe() == "quota 2 CPUs"


def test_a_quota_whose_time_nothing_counts_is_not_given_the_hosts(host):
    host.write("proc/self/cgroup", "2:cpuacct:/\n1:cpu:/job")
    group(host, "cpu/job", {"cpu.cfs_quota_us": 50_000, "cpu.cfs_period_us": 100_000})
    watch = Watch(group(host, "cpuacct", {"cpuacct.usage": 5}))
    assert watch.why("cpu.cgroup.load").reason is Reason.DRIVER


def test_a_cpuset_needs_no_list_of_cpus_but_that_of_proc_stat(tree):
    group(tree, "", {"cpuset.cpus.effective": "3-5"})
    watch, values = after_a_second(tree, {n: 100 * (3 <= n <= 5) for n in range(16)})
    assert (values["cpu.cgroup.load"], watch.platform.cpu_count) == (100, 16)


def test_a_group_that_has_just_passed_its_limit_is_at_it(host):
    group(host, "", {"memory.max": GIBIBYTE, "memory.current": GIBIBYTE + 4096})
    assert Watch(host).step()["memory.cgroup.used"] == GIBIBYTE


def test_load_is_never_given_against_a_quota_that_has_been_replaced(host):
    watch = Watch(group(host, "", {"cpu.max": "100000 100000", "cpu.stat": counts(usage_usec=0)}))
    group(host, "", {"cpu.max": "400000 100000", "cpu.stat": counts(usage_usec=10**6)})
    assert "cpu.cgroup.load" not in watch.step()
    watch.notice_changes()
    group(host, "", {"cpu.stat": counts(usage_usec=2 * 10**6)})
    assert watch.step()["cpu.cgroup.load"] == pytest.approx(25)


def test_a_limit_that_changes_is_followed(host):
    watch = Watch(group(host, "", {"memory.max": GIBIBYTE, "memory.current": 5}))
    group(host, "", {"memory.max": 4 * GIBIBYTE, "memory.current": 3 * GIBIBYTE})
    watch.notice_changes()
    assert watch.step()["memory.cgroup.used"] == 3 * GIBIBYTE
    assert watch.platform.limits.memory_bytes == 4 * GIBIBYTE


def lxcfs(tree, cpus, cpuset, online):
    """A host of 16 CPUs, whose clocks are 100 MHz times their number and one more."""
    group(tree.cpu(count=cpus), "", {"cpuset.cpus.effective": cpuset})
    for n in range(16):
        tree.folder(f"{CPUS}/cpu{n}/topology", core_id=n)
        tree.folder(f"{CPUS}/cpufreq/policy{n}", affected_cpus=n, scaling_cur_freq=(n + 1) * 10**5)
    return tree.write(f"{CPUS}/online", online)


def by_cpu(values, name):
    parts = ((key.split("."), value) for key, value in values.items())
    return {int(p[1]): value for p, value in parts if p[1].isdigit() and p[2] == name}


@pytest.mark.parametrize(
    ("listed", "online"), [((0, 1), "6-7"), ((6, 7), "6-7"), ((0, 1), "0-1")], ids=str
)
def test_cpus_keep_the_kernels_numbers_whatever_lxcfs_calls_them(tree, listed, online):
    lxcfs(tree, 2, "6-7", online)
    watch, values = after_a_second(tree, dict(zip(listed, (90, 10), strict=True)))
    assert by_cpu(values, "load") == {6: 90, 7: 10}
    assert by_cpu(values, "frequency") == {6: 700e6, 7: 800e6}
    assert values["cpu.cgroup.load"] == 50
    assert (watch.platform.limits, watch.platform.cpu_count) == (Limits((6, 7)), 16)
    tree.remove(f"{CPUS}/cpufreq")
    assert by_cpu(Watch(tree).step(), "frequency").keys() == {6, 7}


def test_cpus_that_lxcfs_makes_up_from_a_quota_pass_for_no_real_ones(tree):
    group(lxcfs(tree, 2, "4-11", "0-1"), "", {"cpu.max": "150000 100000"})
    _, values = after_a_second(tree, {0: 100, 1: 50})
    assert (values["cpu.load"], by_cpu(values, "load")) == (75, {})
    assert list(by_cpu(values, "frequency")) == list(range(4, 12))

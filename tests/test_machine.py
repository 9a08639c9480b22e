from types import SimpleNamespace

import pytest

from uwaga import machine

GB = 10**9


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Lays out cgroup files on a host of 64 cores and 512 GB."""
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine.psutil, "cpu_count", lambda logical: 64)
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(available=512 * GB))

    def lay_out(membership, files):
        for name, content in {"../../../proc/self/cgroup": membership, **files}.items():
            file = (tmp_path / "sys/fs/cgroup" / name).resolve()
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{content}\n")
        return machine.threads(), machine.free_memory()

    return lay_out


def test_version_2_with_the_limit_on_a_parent(container):
    files = {"pod/cpu.max": "250000 100000", "pod/memory.max": 4 * GB, "pod/memory.current": 3 * GB}
    files |= {"pod/memory.stat": f"anon {GB}\ninactive_file {GB}\nactive_file {GB}"}
    files |= {"pod/app/cpu.max": "max 100000", "pod/app/memory.max": "max", "pod/app/memory.current": GB}
    assert container("0::/pod/app", files) == (2, 3 * GB)


def test_version_1_mounted_at_the_containers_own_group(container):
    files = {"cpu,cpuacct/cpu.cfs_quota_us": 50000, "cpu,cpuacct/cpu.cfs_period_us": 100000}
    files |= {"memory/memory.limit_in_bytes": 4 * GB, "memory/memory.usage_in_bytes": GB}
    assert container("4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f", files) == (1, 3 * GB)


def test_no_limits(container):
    assert container("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}) == (64, 512 * GB)

//! The memory limits of the process's control groups, as a container sets them. The kernel kills at
//! such a limit, with no allocation failing first.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How a version of control groups names things.
struct Version {
    /// Where it is mounted, below the root.
    mount: &'static str,
    /// The controller that identifies this version's line of /proc/self/cgroup.
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` for the cache of files, which the kernel frees before it kills.
    cache: [&'static str; 2],
}

const VERSIONS: [Version; 2] = [
    Version {
        mount: "sys/fs/cgroup",
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Version {
        mount: "sys/fs/cgroup/memory",
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

/// Version 1 writes a number near 2^63 for no limit.
const NO_LIMIT: u64 = 1 << 60;

/// How much we can hold in all, as far as is known.
static CEILING: AtomicUsize = AtomicUsize::new(usize::MAX);

/// How many more bytes we can use, given that we hold `held`. The last limit that was found stands if none is
/// found now, since a process that has used up its descriptors cannot read the files.
pub fn room(held: usize) -> usize {
    if cfg!(target_os = "linux")
        && let Some(room) = room_under(Path::new("/"))
    {
        CEILING.store(held.saturating_add(room), Relaxed);
    }
    CEILING.load(Relaxed).saturating_sub(held)
}

fn room_under(root: &Path) -> Option<usize> {
    let lines = fs::read(root.join("proc/self/cgroup")).ok()?;
    let lines = String::from_utf8_lossy(&lines);
    let groups = VERSIONS.iter().flat_map(|it| it.groups(root, &lines).map(move |at| (it, at)));
    groups.filter_map(|(version, group)| version.room_in(&group)).min()?.try_into().ok()
}

impl Version {
    /// The process's group and those above it. A container may have its own mounted as the top one.
    fn groups(&self, root: &Path, lines: &str) -> impl Iterator<Item = PathBuf> {
        let own = lines.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|it| it == self.controller).then_some(Path::new(path))
        });
        own.into_iter().flat_map(Path::ancestors).map(move |it| root.join(self.mount).join(it))
    }

    fn room_in(&self, group: &Path) -> Option<u64> {
        let read = |name| fs::read_to_string(group.join(name)).ok();
        let number = |name| read(name)?.trim().parse::<u64>().ok();
        let (limit, usage) = (number(self.limit).filter(|&it| it < NO_LIMIT)?, number(self.usage)?);
        let statistics = read("memory.stat").unwrap_or_default();
        let fields = statistics.lines().filter_map(|line| line.split_once(' '));
        let cache =
            fields.filter(|it| self.cache.contains(&it.0)).flat_map(|it| it.1.parse::<u64>());
        Some(limit.saturating_sub(usage.saturating_sub(cache.sum())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room_with(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        room_under(root.path())
    }

    #[test]
    fn the_tightest_group_counts_and_its_cache_is_room() {
        let files = [
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/app/memory.current", "500\n"),
            ("sys/fs/cgroup/pod/memory.max", "1000\n"),
            ("sys/fs/cgroup/pod/memory.current", "900\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 870\ninactive_file 20\nactive_file 10\n"),
            ("sys/fs/cgroup/memory.max", "5000\n"),
            ("sys/fs/cgroup/memory.current", "900\n"),
        ];
        assert_eq!(room_with(&files), Some(130));
        assert_eq!(room_with(&files[..3]), None);
    }

    #[test]
    fn a_container_of_version_1_has_its_group_mounted_as_the_top() {
        let files = |limit| {
            [
                ("proc/self/cgroup", "5:cpu,cpuacct:/a\n4:memory:/docker/abc\n0::/\n"),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", limit),
                ("sys/fs/cgroup/memory/memory.usage_in_bytes", "300\n"),
                ("sys/fs/cgroup/memory/memory.stat", "inactive_file 9\ntotal_inactive_file 50\n"),
            ]
        };
        assert_eq!(room_with(&files("1000\n")), Some(750));
        assert_eq!(room_with(&files("9223372036854771712\n")), None);
    }
}

//! The mappings of a process. `procfs` refuses a whole list that has one path which is not UTF-8.

use std::ops::Range;

#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub range: Range<u64>,
    /// Such as `rw-p`.
    pub access: String,
    pub offset: u64,
    /// Empty for anonymous memory.
    pub path: String,
}

/// In the order of their addresses.
pub struct Maps(pub Vec<Mapping>);

impl Maps {
    pub fn parse(text: &[u8]) -> Self {
        let mapping = |line: &str| {
            let [range, access, offset, _, _, ref path @ ..] =
                line.splitn(6, ' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let ((start, end), hex) =
                (range.split_once('-')?, |text| u64::from_str_radix(text, 16).ok());
            let path = path.first().map_or("", |path| path.trim_start()).into();
            Some(Mapping {
                range: hex(start)?..hex(end)?,
                access: access.into(),
                offset: hex(offset)?,
                path,
            })
        };
        Self(String::from_utf8_lossy(text).lines().filter_map(mapping).collect())
    }

    pub fn position(&self, address: u64) -> Option<usize> {
        let at = self.0.partition_point(|mapping| mapping.range.end <= address);
        self.0.get(at).filter(|mapping| mapping.range.contains(&address)).map(|_| at)
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        self.position(address).map(|at| &self.0[at])
    }

    /// The mappings that look like the allocator's metadata: private memory that follows an inaccessible page.
    pub fn guarded(&self) -> impl Iterator<Item = &Mapping> {
        let follows = |pair: &&[Mapping]| {
            pair[0].access == "---p" && pair[0].range.end == pair[1].range.start
        };
        self.0.windows(2).filter(follows).map(|pair| &pair[1]).filter(|it| {
            it.access.starts_with("rw") && it.access.ends_with('p') && it.path.is_empty()
        })
    }
}

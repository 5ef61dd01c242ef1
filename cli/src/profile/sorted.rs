//! Sorts more records than memory should hold, through temporary files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

pub type Record = [u64; 6];

pub struct Sorter {
    most_held: usize,
    held: Vec<Record>,
    /// Each is sorted.
    runs: Vec<BufReader<File>>,
}

impl Sorter {
    pub fn new(most_held: usize) -> Self {
        Self { most_held, held: Vec::new(), runs: Vec::new() }
    }

    pub fn push(&mut self, record: Record) -> io::Result<()> {
        self.held.push(record);
        if self.held.len() < self.most_held { Ok(()) } else { self.spill() }
    }

    fn spill(&mut self) -> io::Result<()> {
        self.held.sort();
        let mut run = BufWriter::new(tempfile::tempfile()?);
        self.held.drain(..).flatten().try_for_each(|word| run.write_all(&word.to_ne_bytes()))?;
        run.rewind()?;
        self.runs.push(BufReader::new(run.into_inner()?));
        Ok(())
    }

    /// Shows `visit` all records, least first.
    pub fn for_each(mut self, mut visit: impl FnMut(Record)) -> io::Result<()> {
        if self.runs.is_empty() {
            self.held.sort();
            self.held.into_iter().for_each(visit);
            return Ok(());
        }
        self.spill()?;
        let mut heads = BinaryHeap::new();
        for (index, run) in self.runs.iter_mut().enumerate() {
            heads.extend(read(run)?.map(|record| Reverse((record, index))));
        }
        while let Some(Reverse((record, index))) = heads.pop() {
            visit(record);
            heads.extend(read(&mut self.runs[index])?.map(|record| Reverse((record, index))));
        }
        Ok(())
    }
}

fn read(run: &mut BufReader<File>) -> io::Result<Option<Record>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut words = [[0; 8]; 6];
    run.read_exact(words.as_flattened_mut())?;
    Ok(Some(words.map(u64::from_ne_bytes)))
}

#[test]
fn records_come_out_in_order_however_many_runs_there_are() {
    for most_held in [7, 100, 1000] {
        let mut sorter = Sorter::new(most_held);
        (0..100).for_each(|n| sorter.push([n * 37 % 100; 6]).unwrap());
        let mut sorted = Vec::new();
        sorter.for_each(|record| sorted.push(record)).unwrap();
        assert_eq!(sorted, Vec::from_iter((0..100).map(|n| [n; 6])));
    }
}

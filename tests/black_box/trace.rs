//! The trace: in files, which the command's reader decodes, and in memory.

#[path = "../../cli/src/trace/reader.rs"]
#[allow(dead_code, reason = "the command uses the rest")]
mod reader;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use reader::{Event, Module, Reader, Record};

use crate::support::*;

#[derive(Default)]
struct Trace {
    pid: u32,
    /// Each with its heap's name and its caller's module.
    events: Vec<(Event, String, String)>,
    dropped: u64,
    ended: bool,
}

impl Trace {
    /// Also checks that all is defined before it is used, and that each thread's time rises.
    fn read(path: impl AsRef<Path>) -> Self {
        let mut reader = Reader::new(BufReader::new(File::open(path).unwrap())).unwrap();
        let mut trace = Self { pid: reader.pid, ..Self::default() };
        let (mut heaps, mut callers, mut times) = (HashMap::new(), HashMap::new(), HashMap::new());
        let mut modules = Vec::<Module>::new();
        while let Some(record) = reader.record().unwrap() {
            match record {
                Record::Event(event) => {
                    assert!(times.insert(event.thread, event.time) < Some(event.time));
                    let [heap, module]: [&String; 2] =
                        [&heaps[&event.heap], &callers[&event.stack]];
                    trace.events.push((event, heap.clone(), module.clone()));
                }
                Record::Stack { id, frames } => {
                    let module = modules.iter().rfind(|m| (m.start..m.end).contains(&frames[0]));
                    assert!(callers.insert(id, module.unwrap().path.clone()).is_none());
                }
                Record::Module(module) => modules.push(module),
                Record::Heap { id, name } => drop(heaps.insert(id, name)),
                Record::Dropped(count) => trace.dropped += count,
                Record::End => trace.ended = true,
                Record::Unknown => unreachable!(),
            }
        }
        trace
    }

    fn of_size(&self, size: u64) -> Vec<&(Event, String, String)> {
        self.events.iter().filter(|(event, ..)| event.size == size).collect()
    }

    fn counts<const N: usize>(&self, sizes: [u64; N]) -> [usize; N] {
        sizes.map(|size| self.of_size(size).len())
    }
}

fn record_to(file: &Path, case: &[&str]) -> Outcome {
    let options = format!("trace=on,trace_file=\"{}\"", file.display());
    preloaded(fixture("trace.c")).args(case).options(options).run()
}

fn record(case: &[&str]) -> (Outcome, PathBuf) {
    let file = scratch(&format!("trace-{}", case[0])).join("trace");
    (record_to(&file, case), file)
}

#[test]
fn a_call_that_libc_makes_while_the_allocator_starts_does_not_cost_the_file() {
    let file = scratch("trace-early").join("trace");
    preloaded(fixture("early.c")).options(format!("trace=on,trace_file={file:?}")).run().clean();
    assert!(Trace::read(&file).ended);
}

#[test]
fn every_call_is_recorded_from_before_main_to_after_it() {
    let (outcome, file) = record(&["returns"]);
    outcome.clean();
    let trace = Trace::read(&file);
    assert_eq!((trace.pid, trace.ended, trace.dropped), (outcome.pid, true, 0));
    assert_eq!(trace.counts([1001, 1002, 1003]), [2, 2, 10_000]);
    for pair in trace.of_size(1003).chunks(2) {
        let [(made, heap, module), (freed, ..)] = pair else { unreachable!() };
        assert_eq!((made.function, freed.function, &**heap), ("malloc", "free", "default"));
        assert_eq!((made.address, made.thread), (freed.address, outcome.pid));
        assert_eq!(Path::new(module), fixture("trace.c").canonicalize().unwrap());
    }
    // Another run replaces the file.
    let again = record_to(&file, &["exits_at_once"]);
    assert_eq!(Trace::read(&file).pid, again.pid);
}

#[test]
fn no_event_is_lost_however_the_process_ends() {
    for case in ["exits_at_once", "aborts", "is_killed"] {
        let trace = Trace::read(record(&[case]).1);
        assert_eq!((trace.counts([1003]), trace.ended), ([10_000], false), "{case}");
    }
}

#[test]
fn each_thread_has_all_its_events() {
    let trace = Trace::read(record(&["threads"]).1);
    for events in (2000..2020).map(|size| trace.of_size(size)) {
        assert_eq!(events.len(), 6000);
        assert!(events.iter().all(|(event, ..)| event.thread == events[0].0.thread));
    }
}

#[test]
fn a_child_writes_a_file_of_its_own() {
    // Emulators ignore the advice by which a child without handlers is noticed.
    for case in ["forks", "forks_without_handlers"].iter().take(if emulated() { 1 } else { 2 }) {
        for name in ["trace", "trace.%p"] {
            let folder = scratch(&format!("trace-{case}"));
            let outcome = record_to(&folder.join(name), &[case]);
            let parent = Trace::read(folder.join(name.replace("%p", &outcome.pid.to_string())));
            let child = Trace::read(folder.join(format!("trace.{}", outcome.number())));
            assert_eq!([parent, child].map(|trace| trace.counts([1003, 1004])), [[40, 0], [0, 20]]);
        }
    }
}

#[test]
fn exec_keeps_the_trace_of_the_earlier_program() {
    if emulated() {
        return skip("an emulated program can't exec itself");
    }
    let (outcome, file) = record(&["execs"]);
    outcome.clean();
    let traces = [file.with_extension("exec1"), file].map(Trace::read);
    assert_eq!(traces.map(|trace| trace.counts([1003, 1004])), [[0, 20], [10_000, 0]]);
}

#[test]
fn a_descriptor_that_the_program_reuses_is_left_alone() {
    let own = scratch("trace-own").join("file");
    let (outcome, file) = record(&["daemonizes", own.to_str().unwrap()]);
    outcome.clean();
    assert_eq!((Trace::read(file).counts([1003]), fs::read(own).unwrap().len()), ([10_000], 0));
}

#[test]
fn events_that_cannot_be_written_are_counted() {
    let (outcome, file) = record(&["runs_out_of_space"]);
    outcome.succeeded().says("can't write the trace file").says("too large");
    let trace = Trace::read(file);
    assert!(trace.dropped > 0 && trace.ended && outcome.messages().len() == 1);
    assert_eq!(trace.of_size(1003).len() as u64 + trace.dropped, 10_000);
}

#[test]
fn a_file_that_cannot_be_opened_is_named_and_the_program_runs() {
    let file = scratch("trace-missing").join("no/trace");
    record_to(&file, &["returns"]).succeeded().says("no/trace\": no such directory");
}

#[test]
fn an_unloaded_library_is_still_named() {
    let library = fixture_with("trace.c", &["-shared"]);
    let trace = Trace::read(record(&["loads_a_library", library.to_str().unwrap()]).1);
    assert_eq!(Path::new(&trace.of_size(1005)[0].2), library);
}

#[test]
fn a_named_heap_has_its_name_in_the_file() {
    let file = scratch("trace-named").join("trace");
    let run = program(linked_fixture("inspect.c")).arg("heaps_are_told_apart");
    run.options(format!("trace_file=\"{}\"", file.display())).run().clean();
    let heaps = Vec::from_iter(Trace::read(file).events.into_iter().map(|(_, heap, _)| heap));
    assert_eq!(heaps, ["first", "first", "second", "second"]);
}

#[test]
fn c_reads_filters_and_clears_the_events_in_memory() {
    for case in ["one_stretch", "memory_is_bounded"] {
        program(linked_fixture("inspect.c")).arg(case).run().clean();
    }
}

#[test]
fn rust_reads_and_clears_the_events_in_memory() {
    program(rust_fixture("inspect")).arg("events").run().clean();
}

#[test]
fn the_rust_allocator_records_alignments() {
    program(rust_fixture("inspect")).arg("alignments").options("trace=on").run().clean();
}

#[test]
fn forks_and_searches_do_not_deadlock_with_the_trace() {
    let run = program(linked_fixture("inspect.c")).arg("forks_and_searches_beside_traced_threads");
    run.arg(if emulated() { 2 } else { 50 }).options("trace=on").run().clean();
}

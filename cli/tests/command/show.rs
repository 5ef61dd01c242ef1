//! Reads traces written from the specification.

use crate::Folder;

fn record(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
    let body = fields.concat();
    [&[kind], &(body.len() as u16).to_le_bytes()[..], &body].concat()
}

/// Event `n` is at `n` milliseconds on thread `n`; `id` is both its heap and its stack.
fn event(n: u32, id: u32, function: u8, [address, old, size]: [u64; 3]) -> Vec<u8> {
    let time = (u64::from(n) * 1_000_000).to_le_bytes();
    let ids = [n, id, id].map(u32::to_le_bytes).concat();
    record(1, &[&time, &ids, &[function, 0], &[address, old, size].map(u64::to_le_bytes).concat()])
}

fn trace(folder: &Folder) -> Vec<u8> {
    folder.compile("app.c", "void load(void) {}\nint main(void) { return 0; }", "-g -fPIE -pie");
    let range = [0x10_0000u64, 0x10_0000, 0x20_0000].map(u64::to_le_bytes).concat();
    let frame = (0x10_0000 + folder.offset("app", "load")).to_le_bytes();
    [
        [&b"SLIMGTRC"[..], &1u32.to_le_bytes(), &77u32.to_le_bytes(), &[0; 8]].concat(),
        record(4, &[&1u32.to_le_bytes(), b"default"]),
        record(3, &[&range, folder.path("app").to_str().unwrap().as_bytes()]),
        record(2, &[&1u32.to_le_bytes(), &frame]),
        event(1, 1, 0, [0x1000, 0, 16]),
        record(200, &[b"from a later writer"]),
        record(4, &[&2u32.to_le_bytes(), b"odd\x1b\n"]),
        record(3, &[&range, b"/gone/plugin.so"]),
        record(2, &[&2u32.to_le_bytes(), &frame]),
        event(2, 2, 2, [0x2000, 0x1000, 4096]),
        record(5, &[&3u64.to_le_bytes()]),
        event(3, 1, 4, [0x2000, 0, 4096]),
        record(6, &[]),
    ]
    .concat()
}

fn rows(text: &str) -> Vec<Vec<&str>> {
    text.lines().skip(2).map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn filters_select_events() {
    let folder = Folder::new();
    folder.write("t", trace(&folder));
    for (filter, threads) in [
        ("", "123"),
        ("--heap default", "13"),
        ("--thread 2,3", "23"),
        ("--time 2ms..", "23"),
        ("--address 0x100f", "1"),
        ("--address 0x1000", "12"),
        ("--size ..1K", "1"),
        ("--function free,malloc", "13"),
        ("--caller app.c:1", "13"),
        ("--caller plugin --size 4K", "2"),
    ] {
        let shown = folder.slimguard(&format!("show t {filter}")).exits(0).says("dropped 3 events");
        assert_eq!(rows(&shown.out).iter().map(|row| row[1]).collect::<String>(), threads);
        assert!(!shown.err.contains("cut short") && !shown.out.contains('\x1b'));
    }
    folder.slimguard("show t --size 9..1").exits(2).says("ends before it starts");

    let summary = folder.slimguard("show --summary t").exits(0).out;
    assert!(rows(&summary)[0][4].starts_with("/gone/plugin.so+0x"));
    assert_eq!(rows(&summary)[1][..5], ["16", "1", "4096", "1", "load"]);
}

#[test]
fn a_cut_trace_is_read_up_to_the_cut() {
    let folder = Folder::new();
    let whole = trace(&folder);
    for missing in 1..60 {
        folder.write("t", &whole[..whole.len() - missing]);
        let shown = folder.slimguard("show t").exits(0).says("cut short");
        assert_eq!(rows(&shown.out).len(), if missing <= 3 { 3 } else { 2 });
    }
}

#[test]
fn other_files_get_a_clear_error() {
    let folder = Folder::new();
    let damaged = [&b"SLIMGTRC\x01"[..], &[0; 15], &record(1, &[b"short"])].concat();
    for (bytes, message) in [
        (&b"#!/bin/sh"[..], "not a slimguard trace"),
        (b"", "not a slimguard trace"),
        (b"SLIMGTRC\x02\0\0\0", "version 2"),
        (&damaged, "byte 24 is damaged"),
    ] {
        folder.write("t", bytes);
        folder.slimguard("show t").exits(2).says(message);
    }
}

#[test]
fn a_buffer_gives_the_events_that_were_never_written_out() {
    // Calls of malloc, a nanosecond apart, whose sizes count up from one.
    let run = |events: u64| {
        let cell =
            |size: u64| [&[1, 0, 0, 0, 0, 0][..], &(size << 48 | 0x1000).to_le_bytes()].concat();
        let cells: Vec<_> = (1..=events).flat_map(cell).collect();
        record(7, &[&[0; 8], &9u32.to_le_bytes(), &[0; 4], &cells])
    };
    // The process died after it had written two events out, and half-way through its fourth.
    let buffer = record(8, &[&(run(3).len() as u16).to_le_bytes(), &run(4), &[0; 100]]);
    let folder = Folder::new();
    folder.write("t", [&b"SLIMGTRC\x01"[..], &[0; 15], &buffer, &run(2)].concat());
    let shown = folder.slimguard("show t").exits(0).says("no end marker").out;
    assert_eq!(rows(&shown).iter().map(|row| row[5]).collect::<String>(), "123");
}

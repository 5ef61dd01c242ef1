//! Which stacks an entry matches.

use super::*;

#[test]
fn an_entry_matches_from_the_allocator_outwards() {
    let place = |function: &str, symbol: &str, line| Place {
        function: Some(function.into()),
        symbols: symbol.split_terminator(' ').map(String::from).collect(),
        file: Some("/src/app.cc".into()),
        line: Some(line),
        module: Some("/lib/libapp.so".into()),
        offset: 1,
    };
    let stack = [
        place("int* pool<int>::take<2>(int) const", "", 1),
        place("app::load()", "_ZN3app4loadEv@@V1 alias", 2),
        place("main", "main", 3),
    ];
    let matches = |context: &str| {
        let lines = ["name", "Memcheck:Leak"].into_iter().chain(context.split(' ')).chain(["}"]);
        let (_, entry) = Entry::parse(0, &mut lines.enumerate()).unwrap();
        entry.unwrap().matches(Finding::Leak { is_direct: true, stack: &stack })
    };
    for context in [
        "fun:malloc fun:take<2> fun:_ZN3app4loadEv fun:main",
        "fun:memalign fun:posix_memalign fun:take fun:alias@V2",
        "match-leak-kinds:possible,definite fun:*alloc ... fun:_ZN3app*",
        "... fun:main ...",
        "... fun:_Znwm obj:*/libapp.so src:app.cc:2",
        "obj:/usr/lib/vgpreload_memcheck.so fun:* obj:* src:app.?c",
    ] {
        assert!(matches(context), "{context}");
    }
    for context in [
        "fun:main",
        "fun:take",
        "fun:malloc fun:main",
        "fun:malloc ... fun:mai",
        "fun:malloc ... fun:main fun:*",
        "fun:* fun:* fun:main",
        "match-leak-kinds:indirect ... fun:main",
        "... src:app.cc:4",
    ] {
        assert!(!matches(context), "{context}");
    }
}

#[test]
fn the_frames_of_libc_and_the_loader_match_with_or_without_their_names() {
    // Each frame is a function, which may be empty, and a module.
    let matches = |context: &str, frames: &str| {
        let place = |frame: &str| {
            let (function, module) = frame.split_once('@').unwrap();
            let function = Some(function.to_owned()).filter(|name| !name.is_empty());
            let symbols = Vec::from_iter(function.clone());
            Place { function, symbols, module: Some(format!("/lib/{module}")), ..Place::default() }
        };
        let lines = ["name", "Memcheck:Leak", "fun:malloc"]
            .into_iter()
            .chain(context.split(' '))
            .chain(["}"]);
        let (_, entry) = Entry::parse(0, &mut lines.enumerate()).unwrap();
        entry.unwrap().matches(Finding::Leak {
            is_direct: true,
            stack: &Vec::from_iter(frames.split(' ').map(place)),
        })
    };
    let threads = ["f@a start_thread@libc.so.6 clone3@libc.so.6", "f@a @libc.so.6 @libc.so.6"];
    let constructors = [
        "f@a call_init@ld-linux.so _dl_init@ld-linux.so @ld-linux.so",
        "f@a @ld-linux.so @ld-linux.so @ld-linux.so",
    ];
    let first = ["f@a @libc.so.6 __libc_start_main@libc.so.6 _start@a"];
    let contexts = [
        "fun:f fun:start_thread fun:clone",
        "... fun:__clone",
        "fun:f fun:call_init.part.0 fun:call_init fun:_dl_init obj:*/ld-linux.so obj:* obj:*",
        "... fun:_dl_init",
    ];
    for (stacks, matching) in [(&threads[..], 0..2), (&constructors, 2..4), (&first, 0..0)] {
        for (stack, (at, context)) in
            stacks.iter().flat_map(|stack| contexts.iter().enumerate().map(move |it| (stack, it)))
        {
            assert_eq!(matches(context, stack), matching.contains(&at), "{context} and {stack}");
        }
    }
    assert!(!matches("... fun:_dl_fini", constructors[0]));
}

use std::format;
use std::string::{String, ToString};

use super::limit::{Limit, REPORTS_PER_WINDOW, Verdict, WINDOW_SECONDS};
use super::*;
use crate::call::Function;
use crate::fault::{Detail, FaultKind};
use crate::sync::AtomicU64;

fn text(fault: &Fault, heap_name: &str) -> String {
    let origin = Origin::Call(Function::Free);
    Report { fault, heap_name, origin, frames: &[0x11], withheld: 0, time: Time(1500) }.to_string()
}

#[test]
fn a_report_has_its_documented_shape() {
    let fault = Fault {
        size: Some(24),
        offset: Some(0),
        allocated_at: stack::intern(0x21, 1),
        freed_at: stack::intern(0x31, 1),
        ..Fault::new(FaultKind::DoubleFree, 0x1230, Detail::None)
    };
    let ids = format!("(pid {}, thread {})", std::process::id(), identity::thread_id());
    let program = std::env::current_exe().unwrap();
    let expected = format!(
        "slimguard: double free {ids}
    address 0x1230, block of 24 bytes, offset 0, heap \"a\\nb\"
    the block has already been freed
    detected in free, called from:
      #0 0x10
    allocated at:
      #0 0x20
    freed at:
      #0 0x30
    program {program:?}, time 1970-01-01T00:00:01.500Z
"
    );
    assert_eq!(text(&fault, "a\nb"), expected);
}

#[test]
fn what_is_unknown_is_left_out() {
    let fault =
        Fault { detail: Detail::Foreign, ..Fault::new(FaultKind::InvalidFree, 8, Detail::None) };
    let text = text(&fault, "");
    assert!(text.contains("\n    address 0x8\n    the pointer is foreign"), "{text}");
    assert!(!text.contains(" at:"), "{text}");
}

#[test]
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
fn a_frame_names_its_module_and_symbol() {
    let mut text = String::new();
    let frames = [libc::qsort as *const () as usize + 3, self::text as *const () as usize + 1];
    write_frames(&mut text, frames.into_iter().map(stack::Location::of)).unwrap();
    let (in_libc, in_executable) = text.split_once('\n').unwrap();
    assert!(in_libc.contains("/libc.so.6+0x") && in_libc.ends_with(" (qsort+0x2)"), "{text}");
    let executable = std::env::current_exe().unwrap();
    assert!(in_executable.contains(executable.file_name().unwrap().to_str().unwrap()), "{text}");
}

#[test]
fn the_limit_withholds_a_flood_and_then_owns_up() {
    let limit = Limit::new();
    for _ in 0..REPORTS_PER_WINDOW {
        assert_eq!(limit.admit(5), Verdict::Write { withheld: 0 });
    }
    assert_eq!(limit.admit(5), Verdict::FirstWithheld);
    assert_eq!(limit.admit(4 + WINDOW_SECONDS), Verdict::Withheld);
    assert_eq!(limit.admit(5 + WINDOW_SECONDS), Verdict::Write { withheld: 2 });
    assert_eq!(limit.admit(5 + WINDOW_SECONDS), Verdict::Write { withheld: 0 });
}

#[test]
fn a_fault_inside_the_callback_is_counted_but_does_not_recurse() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    fn provoke() {
        let fault = Fault::new(FaultKind::Overflow, 0x77, Detail::None);
        write(
            &fault,
            Call { function: Function::Check, caller: 0 },
            "callback test",
            OnFault::Report,
            0,
        );
    }
    set_fault_callback(Some(|report| {
        if report.heap == "callback test" {
            assert_eq!((report.kind, report.address), (FaultKind::Overflow, 0x77));
            CALLS.fetch_add(1, Relaxed);
            provoke();
        }
    }));
    let before = fault_count();
    provoke();
    set_fault_callback(None);
    assert_eq!(CALLS.load(Relaxed), 1);
    assert!(fault_count() >= before + 2);
}

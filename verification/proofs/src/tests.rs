//! What the translator can't be sure to understand, it must refuse.

use crate::contracts::goals;
use crate::source::{File, Program};

fn translate(text: &str) -> anyhow::Result<usize> {
    let files = [File { module: "sample".into(), path: "sample.rs".into(), text: text.into() }];
    Ok(goals(&Program::parse(&files)?)?.len())
}

#[test]
fn each_operation_that_can_panic_has_a_goal() {
    for body in ["a + 1", "a - 1", "a * 2", "1 / a", "1 % a", "a.div_ceil(a)", "7 >> a"] {
        let goals = translate(&format!("fn f(a: usize) -> usize {{ {body} }}"));
        assert_eq!(goals.unwrap(), 1, "{body}");
    }
}

#[test]
fn code_outside_the_subset_is_refused() {
    let samples = [
        ("#[cfg(test)] fn f() {}", "attribute"),
        ("//@ assumes false\nfn f() {}", "clause"),
        ("//@ requires forall |n: usize| n > 0\nfn f() {}", "expression"),
        ("fn f(a: usize) {\n//@ ensures false\n//@ decreases a\nwhile a > 0 {} }", "clause"),
        ("//@ invariant false\nfn f() {}", "clause"),
        ("//@ ensures false\nconst A: usize = 1;", "clause"),
        ("fn f() {\n//@ ensures false\nlet a = 1; }", "clause"),
        ("fn f(a: usize) {\n//@ invariant false\nif a > 0 {} }", "clause"),
        ("fn f() {} //@ ensures false", "clause"),
        ("use core::cmp::min;", "item"),
        ("use super::a::b as c;", "item"),
        ("struct S {} impl PartialEq for S {}", "item"),
        ("static A: usize = 0;", "item"),
        ("fn f<T: Copy>(a: T) {}", "generics"),
        ("fn f(a: isize) {}", "type"),
        ("fn f(a: &mut usize) {}", "type"),
        ("fn f() { unsafe {} }", "expression"),
        ("fn f() { loop {} }", "expression"),
        ("fn f() { panic!(); }", "statement"),
        ("fn f() { let a; a = 1; }", "statement"),
        ("fn f() { return; fn g() {} }", "item in a block"),
        ("fn f(a: usize) -> usize { a.pow(2) }", "method"),
        ("fn f(a: &mut [u64]) { let b = a; }", "slice"),
        ("fn f(a: usize) { while a > 0 {} }", "decreases"),
        ("fn f() { let mut a = 0;\n//@ decreases a\nwhile a < 9 { a += 1 } }", "stated type"),
        ("const A: usize = 1; fn f(a: usize) { match a { A => {} _ => {} } }", "pattern"),
        ("//@ ensures false\nfn f() { g() }\n//@ ensures false\nfn g() { f() }", "recursion"),
        ("fn f(a: &mut [u64]) {\n//@ use g(a)\n}\nfn g(a: &mut [u64]) { a[0] = 1 }", "effects"),
    ];
    for (text, reason) in samples {
        let refusal = translate(text).expect_err(text).to_string();
        assert!(refusal.lines().next().unwrap().contains(reason), "{text}: {refusal}");
    }
}

//! Other people's programs print the same with the library as without it.

use crate::support::*;

fn unchanged(needs: &str, script: &str) {
    if !native() {
        return skip("the host's programs can't load this library");
    }
    if !installed(needs) {
        return;
    }
    let shell = |run: Run| {
        let run = run.args(["-ec", &format!("cd \"$FOLDER\"; {script}")]);
        run.env("FOLDER", scratch(&format!("program-{needs}"))).env("ROOT", root())
    };
    let expected = shell(program("sh")).run();
    expected.succeeded().check(!expected.stdout.is_empty(), "some output");
    for options in PRESETS {
        let outcome = shell(preloaded("sh")).options(options).run();
        outcome.clean().check(outcome.stdout == expected.stdout, &expected.stdout);
    }
}

#[test]
fn preloading_takes_effect() {
    if native() {
        preloaded("sh")
            .args(["-c", ":"])
            .options("verbose=on")
            .run()
            .succeeded()
            .says("slimguard:");
    }
}

#[test]
fn text_tools() {
    unchanged(
        "awk",
        "seq 40000 | sort -r | awk '{ s[$1 % 977] = s[$1 % 977] $1 } END { for (i in s) print s[i] }' | sort | cksum",
    );
}

#[test]
fn perl() {
    unchanged(
        "perl",
        r#"perl -e '$h{$_ % 5003} .= $_ for 1..100000; print length(join ",", sort values %h), "\n"'"#,
    );
}

#[test]
fn python() {
    unchanged(
        "python3",
        "python3 -c 'import json; print(len(json.loads(json.dumps({i: str(i) * (i % 300) for i in range(9000)}))))'",
    );
}

#[test]
fn sqlite() {
    unchanged(
        "sqlite3",
        "sqlite3 db 'create table t as with recursive n(i) as (select 1 union all select i + 1 from n \
         where i < 30000) select i, hex(i * i) as h from n; create index x on t(h); \
         select count(distinct substr(h, 1, 6)), length(group_concat(h)) from t'",
    );
}

#[test]
fn git() {
    unchanged(
        "git",
        "git init -q; cp -R \"$ROOT/tests/fixtures\" .; git add .; git write-tree; git grep -c CHECK",
    );
}

#[test]
fn c_compiler() {
    unchanged("cc", "cc -O1 -w -S -o - \"$ROOT/tests/fixtures/layout.c\" | cksum");
}

use crate::{Folder, output};

const HOLD_32_MIB: &str = "#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>
    int main(void) { memset(malloc(32 << 20), 1, 32 << 20); usleep(300000); return 0; }";

fn highest(csv: &str, column: usize) -> f64 {
    let values = csv.lines().skip(1).map(|row| row.split(',').nth(column).unwrap());
    values.map(|value| value.parse().unwrap()).fold(0.0, f64::max)
}

#[test]
fn compare_measures_each_allocator() {
    let folder = Folder::new();
    folder.compile("hold.c", HOLD_32_MIB, "");
    folder.slimguard("install --prefix p").exits(0);
    let with = "--with glibc --with strict --with p/lib/libslimguard.so";
    let words = format!("compare {with} --rounds 2 --svg m.svg --csv m.csv -- ./hold");
    let table = folder.slimguard(&words).exits(0).out;
    assert!(table.matches("1.00x (1.00-1.00)").count() >= 4, "{table}");
    let peaks = table.split("peak memory\n").nth(1).unwrap();
    for row in peaks.lines().take(3) {
        let mib: f64 = row.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!((31.0..64.0).contains(&mib), "{table}");
    }
    let (svg, csv) = (folder.read("m.svg"), folder.read("m.csv"));
    assert!(["glibc", "strict", "MiB", "time (s)"].iter().all(|text| svg.contains(text)));
    assert!(csv.contains("\"strict\",2,") && highest(&csv, 3) > 32e6);
}

#[test]
fn compare_refuses_what_would_mislead() {
    let folder = Folder::new();
    folder.compile(
        "lib.c",
        "void *malloc(long); void *f(void) { return malloc(1); }",
        "-shared -fPIC",
    );
    let with = |name| folder.slimguard(&format!("compare --with glibc --with {name} -- true"));
    with("./lib").exits(2).says("does not replace malloc");
    with("./lib.c").exits(2).says("preloading failed");
    with("slimguard:bogus=1").exits(2).says("bogus");
    folder.slimguard("compare -- false").exits(2).says("exited with status 1");
}

#[test]
fn monitor_follows_children_and_escapes_the_title() {
    let folder = Folder::new();
    folder.compile("hold.c", HOLD_32_MIB, "");
    let script = "./hold; exit 4 # <b>&\x01";
    folder.shell("monitor --interval 10ms --svg m.svg --csv m.csv", script).exits(4);
    let (svg, csv) = (folder.read("m.svg"), folder.read("m.csv"));
    assert!(highest(&csv, 1) == 2.0 && highest(&csv, 2) > 32e6, "{csv}");
    assert!(svg.contains("&lt;b&gt;&amp;") && !svg.contains('\x01') && svg.contains("namespace"));
}

#[test]
fn monitor_attaches_without_harm() {
    let folder = Folder::new();
    let mut sleeper = folder.program("sleep", "60").spawn().unwrap();
    let words = format!("monitor --pid {} --duration 0.2s --svg m.svg --csv m.csv", sleeper.id());
    let attached = folder.slimguard(&words);
    let alive = sleeper.try_wait().unwrap().is_none();
    sleeper.kill().unwrap();
    sleeper.wait().unwrap();
    attached.exits(0);
    assert!(alive && highest(&folder.read("m.csv"), 2) > 0.0);
    output(&mut folder.command("monitor --pid 2147483647 --svg m.svg")).exits(2).says("no process");
}

//! Feeds `leaks` reports written from the specification, in place of the library's own.

use crate::{Folder, Output};

const SOURCE: &str = "#include <vector>
namespace app { void first() {} }
void second() {}
int main() { std::vector<int> v; v.reserve(9); }";

fn leaks(folder: &Folder, flags: &str, report: &str) -> Output {
    folder.write("report", report);
    // The shell becomes a program without the allocator, which writes the report to the log.
    let script = r#"log=${SLIMGUARD_OPTIONS##*log=\"}; unset LD_PRELOAD
        exec sed "s/PID/$$/" report >> "${log%%\%p*}$$""#;
    folder.shell(&format!("leaks {flags}"), script)
}

#[test]
fn leaks_are_merged_by_the_stack_outside_the_runtime() {
    let folder = Folder::new();
    folder.compile("app.cc", SOURCE, "-g");
    let frame =
        |name| format!("{}+{:#x}", folder.path("app").display(), folder.offset("app", name));
    let (first, second, runtime) = (frame("3app5first"), frame("6second"), frame("7reserve"));
    let report = format!(
        "slimguard: leak report (pid PID)
    lost: 121 bytes in 5 blocks
    still reachable: 1 byte in 1 block
    50 bytes in 1 block lost, heap \"default\", allocated at:
      #0 {second} (_Z6secondv+0x0)
    40 bytes in 2 blocks lost, heap \"a (b)\", allocated at:
      #0 {runtime}
      #1 {first}
      #2 0x1234
    30 bytes in 1 block lost, heap \"default\", allocated at:
      #0 {first}
      #1 0x1234
    1 byte in 1 block lost, heap \"default\", allocated at:
slimguard: end of leak report (pid PID)\n"
    );
    leaks(&folder, "", &report).exits(1).says("lost 70 bytes in 3 blocks from app::first() at ");

    let json = leaks(&folder, "--json", &report).exits(1).out;
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    let lines: Vec<_> = (0..3).map(|i| json["leaks"][i]["site"]["line"].as_u64()).collect();
    assert_eq!(lines, [Some(2), Some(3), None]);
    assert!(json["lost"]["bytes"] == 121 && json["complete"] == true);

    for known in [
        "# comment\nleak:^app::f*t()$\n",
        "\u{feff}leak: ^app::f*t()$\r\n",
        "# comment\r^app::f*t()$",
    ] {
        folder.write("known", known);
        let flags = "--suppressions known --suppress app.cc:3";
        leaks(&folder, flags, &report)
            .exits(1)
            .says("1 byte in 1 block lost, 120 bytes in 4 blocks");
    }
}

#[test]
fn only_a_whole_clean_report_passes() {
    let folder = Folder::new();
    let start = "slimguard: leak report (pid PID)\n    lost: 0 bytes in 0 blocks\n";
    leaks(&folder, "", &format!("{start}slimguard: end of leak report (pid PID)\n")).exits(0);
    leaks(&folder, "", start).exits(2).says("cut short");
    leaks(&folder, "", "").exits(2).says("without a leak report");
    assert!(leaks(&folder, "--json", "").exits(2).out.contains("\"complete\": false"));
}

#[test]
fn two_reports_of_one_process_count_as_one() {
    let report = "slimguard: leak report (pid PID)\nslimguard: end of leak report (pid PID)\n";
    leaks(&Folder::new(), "", &report.repeat(2)).exits(0).says("(processes checked: 1)");
}

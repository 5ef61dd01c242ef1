//! Man pages, from the definition of the command and from the allocator's table of options.

use anyhow::{Result, anyhow};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, line_break, roman};
use slimguard::{Options, raw};

const SOURCE: &str = concat!("slimguard ", env!("CARGO_PKG_VERSION"));
/// An empty argument of `.TH`. A date would make installations differ.
const NO_DATE: &str = "\"\"";

/// Each page, with its path under `share/man`.
pub fn pages(command: clap::Command) -> Result<Vec<(String, Vec<u8>)>> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut pages = vec![("man7/slimguard-options.7".into(), options_page()?.render().into())];
    for command in command.get_subcommands().filter(|c| !c.is_hide_set()).chain([&command]) {
        // The examples get a section in which lines are kept as they are.
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let man = Man::new(command.clone().after_help(None)).date(NO_DATE).source(SOURCE);
        let mut page = Vec::new();
        man.render(&mut page)?;
        let mut end = Roff::new();
        end.control("SH", ["EXAMPLES"]).control("nf", []);
        for line in examples.lines().filter(|&line| line != "Examples:") {
            end.text([roman(line.trim_start())]);
        }
        end.control("fi", []).control("SH", ["SEE ALSO"]);
        end.text([bold("slimguard-options"), roman("(7)")]).to_writer(&mut page)?;
        pages.push((format!("man1/{}", man.get_filename()), page));
    }
    Ok(pages)
}

fn options_page() -> Result<Roff> {
    let mut page = Roff::new();
    page.control("TH", ["slimguard-options", "7", NO_DATE, SOURCE]);
    page.control("SH", ["NAME"]);
    page.text([roman("slimguard-options - settings of the slimguard heap allocator")]);
    page.control("SH", ["SYNOPSIS"]);
    page.text([bold("SLIMGUARD_OPTIONS"), roman("=key=value,... program")]);
    page.control("SH", ["DESCRIPTION"]).text([roman(
        "Commas, colons or spaces separate the settings, and double quotes protect a value that \
         holds one of those. A switch alone means on. The preset applies first, wherever it \
         stands; otherwise the last setting of a key wins. A mistake costs only its own setting. \
         Set-uid and setcap programs ignore the variable.",
    )]);
    page.control("SH", ["OPTIONS"]);
    for (key, summary, allowed) in raw::option_table() {
        page.control("TP", []).text([bold(key)]).text([
            roman(summary.trim()),
            line_break(),
            roman(format!("Allowed: {allowed}.")),
            line_break(),
            roman(format!("Default: {}.", defaults(key)?)),
        ]);
    }
    page.control("SH", ["SEE ALSO"]).text([bold("slimguard"), roman("(1)")]);
    Ok(page)
}

/// The option's value in this build, and in each preset that has another.
fn defaults(key: &str) -> Result<String> {
    let value = |settings: &str| {
        let text = Options::new().parse(settings).and_then(|o| Ok(o.get(key)?.to_string()));
        text.map_err(|error| anyhow!("{error}"))
    };
    let usual = value("")?;
    let mut text = if usual.is_empty() { "none".into() } else { usual.clone() };
    for preset in raw::PRESETS.iter().filter(|_| key != "preset") {
        let value = value(&format!("preset={preset}"))?;
        if value != usual {
            text += &format!("; {value} in {preset}");
        }
    }
    Ok(text)
}

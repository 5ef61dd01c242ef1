//! Tests the translator: every function runs on the same inputs as SMT terms and as compiled by
//! rustc. Both must give the same result and slices, or both must panic. The inputs ignore
//! preconditions, so that the conditions for a panic are tested too.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use rayon::prelude::*;

use crate::machine::{Check, Frame, Machine, Oracle};
use crate::numbers::{FITS_ANY_TYPE, KEEPS_BITS};
use crate::smt::{Script, Term};
use crate::solver::Solver;
use crate::source::{File, Function, LOGIC, Program};
use crate::value::{Scalar, Slice, Type, Value};

const CALLS_PER_FUNCTION: usize = 60;

/// An argument as Rust source, and as a value.
type Argument = (String, Value);

struct Trial<'a> {
    file: &'a File,
    function: &'a Function,
    parameters: Vec<Type>,
    calls: Vec<Vec<Argument>>,
}

pub fn run(files: &[File], solver: &Solver, selects: impl Fn(&str) -> bool) -> Result<()> {
    let files: Vec<_> = files.iter().filter(|it| it.path.starts_with(LOGIC)).cloned().collect();
    let program = Program::parse(&files)?;
    let trials = program.functions().filter(|(_, function)| selects(&function.name));
    let trials: Vec<_> = trials.map(|it| trial(&program, it)).collect::<Result<_>>()?;
    let output = run_compiled(&files, &trials)?;
    let names: Vec<_> = trials.iter().map(|trial| trial.function.name.clone()).collect();
    // Syntax trees stay in the thread that parsed them.
    let outcomes = names.par_iter().with_max_len(1).map(|name| {
        let program = Program::parse(&files)?;
        let function = program.functions().find(|it| it.1.name == *name).context("no function")?;
        let prefix = format!("{name} ");
        let lines: Vec<_> = output.lines().filter_map(|it| it.strip_prefix(&prefix)).collect();
        compare(&program, &trial(&program, function)?, &lines, solver)
    });
    let outcomes: Vec<[usize; 2]> = outcomes.collect::<Result<_>>()?;
    let [results, panics] = [0, 1].map(|kind| outcomes.iter().map(|it| it[kind]).sum::<usize>());
    println!(
        "The translations of {} functions agree with rustc on {results} results and {panics} panics.",
        names.len()
    );
    Ok(())
}

fn trial<'a>(
    program: &'a Program,
    (file, function): (&'a File, &'a Function),
) -> Result<Trial<'a>> {
    let machine = Machine::new(program, Frame::new(file, function.owner.as_deref()), "");
    let parameters: Vec<_> = machine.parameters(function)?.into_iter().map(|it| it.of).collect();
    let mut random = Rng::with_seed(1);
    let call = |_| parameters.iter().map(|of| argument(of, &mut random)).collect();
    let calls = (0..CALLS_PER_FUNCTION).map(call).collect();
    Ok(Trial { file, function, parameters, calls })
}

/// Mostly small, and often near a power of two.
fn number(random: &mut Rng) -> u64 {
    match random.u8(..10) {
        0..4 => random.u64(..17),
        4..6 => random.u64(..300),
        6 | 7 => (1 << random.u32(..18)) + random.u64(..3) - 1,
        8 => random.u64(..) >> random.u32(..64),
        _ => u64::MAX - random.u64(..3),
    }
}

fn argument(of: &Type, random: &mut Rng) -> Argument {
    let mut all = |types: Vec<&Type>| -> (Vec<_>, Vec<_>) {
        types.into_iter().map(|of| argument(of, random)).unzip()
    };
    match of {
        &Type::Scalar(scalar) => {
            let (text, term) = scalar_argument(scalar, random);
            (text, Value::Scalar(scalar, term))
        }
        &Type::Slice { element, .. } => {
            let length = random.usize(..6);
            let mut slice = Slice {
                element,
                length: length.to_string(),
                contents: Term::new(),
                counts: "counts".into(),
            };
            let filler = scalar_argument(element, random).1;
            slice.contents = format!("((as const {}) {filler})", slice.sort());
            let mut texts = Vec::new();
            for index in 0..length {
                let (text, term) = scalar_argument(element, random);
                slice.contents = format!("(store {} {index} {term})", slice.contents);
                texts.push(text);
            }
            (format!("[{}]", texts.join(", ")), Value::Slice(slice))
        }
        Type::Struct(name, fields) => {
            let (texts, values) = all(fields.iter().map(|field| &field.1).collect());
            let names = fields.iter().map(|field| field.0.clone());
            (
                show_struct(name, names.clone().zip(texts)),
                Value::Struct(name.clone(), names.zip(values).collect()),
            )
        }
        Type::Enum(name, variants) => {
            let number = random.usize(..variants.len());
            let (texts, values): (_, Vec<_>) =
                variants[number].1.iter().map(|of| argument(of, random)).unzip();
            (
                format!("{name}::{}", show_variant(&variants[number].0, texts)),
                Value::variant(number, values),
            )
        }
    }
}

fn scalar_argument(scalar: Scalar, random: &mut Rng) -> (String, Term) {
    let text = match scalar {
        Scalar::Bool => random.bool().to_string(),
        Scalar::U64 if random.bool() => random.u64(..).to_string(),
        Scalar::U64 if random.bool() => (number(random) << random.u32(..64)).to_string(),
        _ => u128::from(number(random)).min(scalar.greatest().unwrap_or(u128::MAX)).to_string(),
    };
    let term = if scalar == Scalar::U64 { format!("(_ bv{text} 64)") } else { text.clone() };
    (text, term)
}

/// As `Debug` does.
fn show_struct(name: &str, fields: impl Iterator<Item = (String, String)>) -> String {
    let field = |(field, text)| if name.is_empty() { text } else { format!("{field}: {text}") };
    let fields = fields.map(field).collect::<Vec<_>>().join(", ");
    if name.is_empty() { format!("({fields})") } else { format!("{name} {{ {fields} }}") }
}

fn show_variant(name: &str, fields: Vec<String>) -> String {
    if fields.is_empty() { name.to_owned() } else { format!("{name}({})", fields.join(", ")) }
}

/// Gives a line for each call: the function's name, and then `panic`, or the result and the slices.
fn run_compiled(files: &[File], trials: &[Trial]) -> Result<String> {
    let (mut source, mut main) = (String::new(), String::new());
    for file in files {
        // The calls go inside the module, where its private functions can be seen.
        writeln!(source, "mod {} {{\n{}\npub fn run_trials() {{", file.module, file.text)?;
        for trial in trials.iter().filter(|trial| trial.file.path == file.path) {
            let (mut names, mut passed, mut types) = (vec![], vec![], vec![]);
            let (mut prologue, mut shown) = (String::new(), String::new());
            for (index, of) in trial.parameters.iter().enumerate() {
                names.push(format!("a{index}"));
                if let Type::Slice { .. } = of {
                    write!(prologue, "let mut a{index} = a{index}.to_vec();")?;
                    write!(shown, " {{a{index}:?}}")?;
                }
                let is_slice = matches!(of, Type::Slice { .. });
                passed.push(if is_slice { format!("&mut a{index}") } else { format!("a{index}") });
                types.push(if is_slice { "&[u64]" } else { "_" });
            }
            let Function { name, owner, signature, .. } = trial.function;
            let path = if owner.is_some() { name.clone() } else { signature.ident.to_string() };
            let rows = trial.calls.iter().map(|call| {
                let text = |(text, _): &Argument| {
                    format!("{}{text},", if text.starts_with('[') { "&" } else { "" })
                };
                format!("({})", call.iter().map(text).collect::<String>())
            });
            let list = |items: &[&str]| items.iter().map(|it| format!("{it},")).collect::<String>();
            writeln!(
                source,
                "let calls: &[({types})] = &[{rows}];
                for &({names}) in calls {{
                    let text = std::panic::catch_unwind(|| {{
                        {prologue}
                        let result = {path}({passed});
                        format!(\"{{result:?}}{shown}\")
                    }});
                    println!(\"{name} {{}}\", text.as_deref().unwrap_or(\"panic\"));
                }}",
                types = list(&types),
                rows = rows.collect::<Vec<_>>().join(",\n"),
                names = list(&names.iter().map(String::as_str).collect::<Vec<_>>()),
                passed = passed.join(", "),
            )?;
        }
        writeln!(source, "}} }}")?;
        writeln!(main, "{}::run_trials();", file.module)?;
    }
    writeln!(source, "fn main() {{ std::panic::set_hook(Box::new(|_| {{}})); {main} }}")?;

    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("trials.rs"), source)?;
    let mut rustc = Command::new("rustc");
    rustc
        .args(["--edition=2024", "-Awarnings", "-Coverflow-checks", "--out-dir"])
        .arg(folder.path());
    ensure!(
        rustc.arg(folder.path().join("trials.rs")).status()?.success(),
        "the calls don't compile"
    );
    Ok(String::from_utf8(Command::new(folder.path().join("trials")).output()?.stdout)?)
}

/// Gives the numbers of results and of panics that agree.
fn compare(
    program: &Program,
    trial: &Trial,
    compiled: &[&str],
    solver: &Solver,
) -> Result<[usize; 2]> {
    let name = &trial.function.name;
    ensure!(compiled.len() == trial.calls.len(), "the compiled calls of {name} didn't finish");
    let mut child = solver.start(&[])?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
    let mut session = Session { input, output: BufReader::new(output), failed: None };
    writeln!(session.input, "{}(declare-const counts {})", solver.prelude, Slice::COUNTS)?;
    let mut agreed = [0, 0];
    for (call, &expected) in trial.calls.iter().zip(compiled) {
        writeln!(session.input, "(push)")?;
        let outcome = translated(program, trial, call, &mut session);
        writeln!(session.input, "(pop)")?;
        let found = match session.failed.take() {
            Some(KEEPS_BITS | FITS_ANY_TYPE) => continue,
            Some(_) => "panic".to_owned(),
            None => outcome?,
        };
        let arguments: Vec<_> = call.iter().map(|argument| &*argument.0).collect();
        ensure!(
            found == expected,
            "{name}({}) gives {expected}, but its translation {found}",
            arguments.join(", ")
        );
        agreed[usize::from(found == "panic")] += 1;
    }
    drop(session);
    child.wait()?;
    ensure!(agreed[0] > 0, "no call of {name} gave a result");
    Ok(agreed)
}

fn translated(
    program: &Program,
    trial: &Trial,
    call: &[Argument],
    session: &mut Session,
) -> Result<String> {
    let function = trial.function;
    let mut machine = Machine::new(program, Frame::new(trial.file, function.owner.as_deref()), "");
    machine.oracle = Some(session);
    machine.enter(function, call.iter().map(|argument| argument.1.clone()).collect())?;
    let (result, parameters) = machine.run_joined(function)?;
    let of = machine.result_type(function)?;
    let mut text = show(&mut machine, &result, &of)?;
    for (parameter, of) in parameters.iter().zip(&trial.parameters) {
        if let Type::Slice { .. } = of {
            write!(text, " {}", show(&mut machine, &parameter.value, of)?)?;
        }
    }
    machine.ask("true")?;
    Ok(text)
}

fn show(machine: &mut Machine, value: &Value, of: &Type) -> Result<String> {
    Ok(match (value, of) {
        (Value::Scalar(Scalar::U64, term), _) => machine.ask(&format!("(bv2nat {term})"))?,
        (Value::Scalar(_, term), _) => machine.ask(term)?,
        (Value::Slice(slice), _) => {
            let elements = (0..slice.length.parse()?).map(|index: usize| {
                let element = format!("(select {} {index})", slice.contents);
                show(machine, &Value::Scalar(slice.element, element), of)
            });
            format!("[{}]", elements.collect::<Result<Vec<_>>>()?.join(", "))
        }
        (Value::Struct(name, values), Type::Struct(_, types)) => {
            let fields = values.iter().zip(types);
            let fields = fields.map(|(it, of)| Ok((it.0.clone(), show(machine, &it.1, &of.1)?)));
            show_struct(name, fields.collect::<Result<Vec<_>>>()?.into_iter())
        }
        (Value::Enum(tag, values), Type::Enum(_, variants)) => {
            let number = machine.ask(tag)?.parse()?;
            let (name, types): &(String, Vec<Type>) = &variants[number];
            let fields = values[&number].iter().zip(types).map(|(it, of)| show(machine, it, of));
            show_variant(name, fields.collect::<Result<_>>()?)
        }
        _ => bail!("a result doesn't have its function's type"),
    })
}

/// Z3, as a calculator.
struct Session {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// The first condition that the run didn't meet.
    failed: Option<&'static str>,
}

impl Session {
    fn simplify(&mut self, term: &str) -> Result<String> {
        self.input.write_all(format!("(simplify {term})\n").as_bytes())?;
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        ensure!(line.starts_with(char::is_alphanumeric), "Z3 gave no value, but `{line}`");
        Ok(line.trim().to_owned())
    }
}

impl Oracle for Session {
    fn value(&mut self, script: &mut Script, checks: Vec<Check>, term: &str) -> Result<String> {
        self.input.write_all(std::mem::take(&mut script.text).as_bytes())?;
        if !checks.is_empty() {
            let cases = checks
                .iter()
                .enumerate()
                .map(|(index, it)| format!("(ite (not {}) {index} ", it.term));
            let first = format!(
                "{}{}{}",
                cases.collect::<String>(),
                checks.len(),
                ")".repeat(checks.len())
            );
            if let Some(check) = checks.get(self.simplify(&first)?.parse::<usize>()?) {
                self.failed = Some(check.what);
                bail!("it is false that {}", check.what);
            }
        }
        self.simplify(term)
    }
}

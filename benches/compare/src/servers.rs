//! Servers on loopback, each under a load that stops by itself. The clients always use glibc.

use crate::allocator::Allocator;
use crate::run::{self, Sample};
use crate::setup::Setup;
use crate::workload::Job;
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

const REDIS_LOAD: &str = "redis-benchmark -h 127.0.0.1 --csv -c 8 -P 16 -n 60000 -r 50000 -d 200 \
                          -t set,lpush,lpop,hset";
const HTTP_LOAD: &str = "wrk --threads 1 --connections 8 --duration 1s --latency";

/// A process that is killed when this is dropped.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Server {
    /// Starts it, and returns the first line that holds `ready`. So a load is only ever sent to a
    /// port that this very process holds.
    fn start(setup: &Setup, command: &mut Command, ready: &str) -> Result<(Self, String)> {
        let lifetime = 2 * setup.timeout;
        // SAFETY: the closure makes one async-signal-safe call.
        unsafe {
            command.pre_exec(move || {
                // It outlives `exec`, and ends a server that hangs or has lost this process.
                libc::alarm(lifetime);
                Ok(())
            })
        };
        let mut server = Self(command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?);
        let stdout = server.0.stdout.take().context("the server has no output")?;
        let mut lines = BufReader::new(stdout).lines().map_while(Result::ok);
        let line = lines.find(|line| line.contains(ready)).context("the server did not start")?;
        thread::spawn(move || lines.for_each(drop));
        Ok((server, line))
    }

    fn sample(self, per_second: f64, p99_us: f64) -> Result<Sample> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let peak = word_after(&status, "VmHWM:").context("the server died")?.parse()?;
        let metrics = [("per_second", per_second), ("p99_us", p99_us), ("peak_kib", peak)];
        let metrics = metrics.map(|(name, value)| (name.to_owned(), value)).into();
        Ok(Sample { metrics, output: String::new() })
    }
}

/// The second word of the line whose first is `label`.
fn word_after<'a>(text: &'a str, label: &str) -> Result<&'a str> {
    let word = text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(label)).then(|| words.next()).flatten()
    });
    word.with_context(|| format!("no {label} in the output"))
}

fn load(setup: &Setup, line: &str) -> Result<String> {
    let mut command = run::launcher(setup, &Job::Installed(""), &Allocator::glibc());
    Ok(run::finish(command.args(line.split(' ')))?.output)
}

/// Redis may have an allocator built in, which no preloaded one replaces.
fn confirm_redis(setup: &Setup, allocator: &Allocator) -> Result<()> {
    let mut command = run::launcher(setup, &Job::Redis, allocator);
    command.envs([("LD_DEBUG", "bindings"), ("LD_BIND_NOW", "1")]);
    let output = command.args(["redis-server", "--version"]).output()?;
    let library = format!("{} [", setup.library(&allocator.source).display());
    let bindings = String::from_utf8_lossy(&output.stderr);
    let own = || bindings.lines().filter(|line| line.contains("binding file redis-server "));
    let bound = |symbol| own().any(|line| line.contains(symbol) && line.contains(&library));
    ensure!(bound("`malloc'") && bound("`malloc_usable_size'"), "Redis does not use this malloc");
    Ok(())
}

/// The throughput is that of all the commands together, and the latency that of the slowest.
pub fn redis(setup: &Setup, allocator: &Allocator) -> Result<Sample> {
    confirm_redis(setup, allocator)?;
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port().to_string();
    let mut command = Command::new("redis-server");
    setup.configure(&mut command, &Job::Redis, allocator);
    command.args(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--dir"]);
    let (server, _) = Server::start(setup, command.arg(setup.scratch()), "Ready to accept")?;

    let report = load(setup, &format!("{REDIS_LOAD} -p {port}"))?;
    let mut rows = report.lines().map(|row| row.trim_matches('"').split("\",\"").collect());
    let header: Vec<_> = rows.next().context("redis-benchmark printed nothing")?;
    let (mut commands, mut seconds, mut p99_ms) = (0.0, 0.0, 0.0_f64);
    for row in rows {
        let field = |name| -> Result<f64> {
            let value = header.iter().zip(&row).find(|(title, _)| **title == name);
            Ok(value.with_context(|| format!("redis-benchmark printed no {name}"))?.1.parse()?)
        };
        commands += 1.0;
        seconds += 1.0 / field("rps")?;
        p99_ms = p99_ms.max(field("p99_latency_ms")?);
    }
    ensure!(commands > 0.0, "redis-benchmark printed no results");
    server.sample(commands / seconds, p99_ms * 1e3)
}

fn microseconds(text: &str) -> Result<f64> {
    let units = [("us", 1.0), ("ms", 1e3), ("s", 1e6)];
    let split = units.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)));
    let (number, scale) = split.with_context(|| format!("{text} is not a duration"))?;
    Ok(number.parse::<f64>()? * scale)
}

pub fn rust(setup: &Setup, allocator: &Allocator) -> Result<Sample> {
    let mut command = Command::new(setup.rust_binary(allocator));
    setup.configure(&mut command, &Job::RustServer, allocator);
    let (server, line) = Server::start(setup, command.arg("server"), "listening on ")?;
    let port: u16 = line.trim_start_matches("listening on ").parse()?;

    let report = load(setup, &format!("{HTTP_LOAD} http://127.0.0.1:{port}/"))?;
    ensure!(!report.contains("Socket errors") && !report.contains("Non-2xx"), "requests failed");
    let per_second = word_after(&report, "Requests/sec:")?.parse()?;
    server.sample(per_second, microseconds(word_after(&report, "99%")?)?)
}

//! An HTTP server with a thread for each connection and a shared store of JSON documents.

use crate::{document, scatter};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

const DOCUMENTS: u64 = 4001;

/// Prints the loopback port that it listens on, then serves until it is killed.
pub fn serve() -> io::Result<()> {
    // Full from the start, so that a faster server does not end up holding more.
    let store: Vec<_> = (0..DOCUMENTS).map(|number| Mutex::new(document(number))).collect();
    let requests = AtomicU64::new(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("listening on {}", listener.local_addr()?.port());
    thread::scope(|scope| {
        loop {
            let (stream, _) = listener.accept()?;
            let (store, requests) = (&store, &requests);
            scope.spawn(move || converse(&stream, store, requests));
        }
    })
}

/// Each request replaces a document, which another thread is likely to have made.
fn converse(
    mut stream: &TcpStream,
    store: &[Mutex<Value>],
    requests: &AtomicU64,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut headers = HashMap::new();
    for line in BufReader::new(stream).lines() {
        let line = line?;
        if let Some((name, value)) = line.split_once(": ") {
            headers.insert(name.to_lowercase(), value.to_owned());
        } else if line.is_empty() {
            let number = requests.fetch_add(1, Ordering::Relaxed);
            let new = document(number);
            let place = &store[(scatter(number) % DOCUMENTS) as usize];
            let old = std::mem::replace(&mut *place.lock().expect("no thread panics"), new);
            let body = json!({ "headers": std::mem::take(&mut headers), "was": old }).to_string();
            let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            stream.write_all(reply.as_bytes())?;
        }
    }
    Ok(())
}

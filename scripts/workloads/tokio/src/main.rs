//! Answers each HTTP request on loopback with a page, and remembers every request for ever.

use std::io;
use std::sync::Mutex;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[global_allocator]
static ALLOCATOR: slimguard::SlimGuard = slimguard::SlimGuard::new();

static HISTORY: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[inline(never)]
fn remember(request: &str) {
    HISTORY.lock().unwrap().push(request.repeat(4));
}

async fn serve(stream: TcpStream) -> io::Result<()> {
    let (mut stream, mut request) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut request).await? != 0 {
        if request.ends_with("\r\n\r\n") {
            remember(&request);
            let page = std::mem::take(&mut request).repeat(50);
            let response =
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{page}", page.len());
            stream.write_all(response.as_bytes()).await?;
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let port = std::env::args().nth(1).expect("usage: tokio-service PORT");
    tokio::runtime::Builder::new_multi_thread().enable_io().build()?.block_on(async {
        let listener = TcpListener::bind(format!("127.0.0.1:{port}")).await?;
        println!("listening");
        loop {
            tokio::spawn(serve(listener.accept().await?.0));
        }
    })
}

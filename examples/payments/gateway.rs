//! A flaky payment service on loopback. It takes no idempotency key: asked twice, it charges twice.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// The most that it will charge.
pub const LIMIT_CENTS: u64 = 9000;

pub struct Gateway {
    address: SocketAddr,
    /// The reference of each charge. Its index is the receipt's number.
    charges: Arc<Mutex<Vec<String>>>,
}

impl Gateway {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let gateway = Self { address: listener.local_addr()?, charges: Arc::default() };
        let (charges, mut random) = (Arc::clone(&gateway.charges), fastrand::Rng::with_seed(1));
        thread::spawn(move || listener.incoming().try_for_each(|client| serve(&client?, &charges, &mut random)));
        Ok(gateway)
    }

    /// Sends `charge REFERENCE CENTS` or `find REFERENCE`. The answer is `receipt NUMBER`, `declined`,
    /// `unknown` or `busy`.
    pub fn call(&self, command: &str) -> io::Result<String> {
        let mut server = TcpStream::connect(self.address)?;
        writeln!(server, "{command}")?;
        read_line(&server)
    }

    pub fn charges(&self) -> Vec<String> {
        self.charges.lock().unwrap().clone()
    }
}

fn serve(mut client: &TcpStream, charges: &Mutex<Vec<String>>, random: &mut fastrand::Rng) -> io::Result<()> {
    let (command, mut charges) = (read_line(client)?, charges.lock().unwrap());
    let (is_busy, loses_request, loses_answer) = (random.f32() < 0.15, random.f32() < 0.15, random.f32() < 0.25);
    let answer = match command.split(' ').collect::<Vec<_>>()[..] {
        _ if loses_request => return Ok(()),
        _ if is_busy => "busy".to_owned(),
        ["charge", reference, cents] if cents.parse().is_ok_and(|cents: u64| cents <= LIMIT_CENTS) => {
            charges.push(reference.to_owned());
            format!("receipt {}", charges.len() - 1)
        }
        ["find", reference] => match charges.iter().position(|charged| charged == reference) {
            Some(number) => format!("receipt {number}"),
            None => "unknown".to_owned(),
        },
        _ => "declined".to_owned(),
    };
    if loses_answer { Ok(()) } else { writeln!(client, "{answer}") }
}

fn read_line(peer: &TcpStream) -> io::Result<String> {
    BufReader::new(peer).lines().next().unwrap_or_else(|| Err(io::Error::other("the connection was closed")))
}

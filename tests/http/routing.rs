//! Two instances behind the example's nginx configuration.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};

use crate::support::{Call, Reply, Server, wait_until};

struct Nginx(Child);

impl Drop for Nginx {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs nginx: run .ci/http"]
fn a_key_reaches_one_instance_even_when_that_is_down() {
    let (first, second, dir) = (Server::counting(), Server::counting(), tempfile::tempdir().unwrap());
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let site = include_str!("../../examples/http/nginx.conf")
        .replace("127.0.0.1:8080", &proxy.to_string())
        .replace("127.0.0.1:8081", &first.address.to_string())
        .replace("127.0.0.1:8082", &second.address.to_string());
    let scratch =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};")).concat();
    let process = "daemon off; master_process off; pid pid; error_log log; events {}";
    fs::write(dir.path().join("conf"), format!("{process} http {{ access_log off; {scratch}\n{site}}}")).unwrap();
    let _nginx = Nginx(Command::new("nginx").arg("-p").arg(dir.path()).args(["-c", "conf"]).spawn().unwrap());
    wait_until(|| TcpStream::connect(proxy).is_ok());

    let (send, keys) = (|call: Call| Reply::read(call.start(proxy)), (0..60).map(|number| format!("key-{number}")));
    for key in keys.clone() {
        let body = send(Call::post(&key)).body;
        send(Call::post(&format!("\"{key}\""))).assert_replay(&body);
        send(Call::bare("POST /").header("Caller", "alice").header("X-Idempotency-Key", &key)).assert_replay(&body);
    }
    let runs = [first.runs().len(), second.runs().len()];
    assert!(runs[0] > 0 && runs[1] > 0 && runs[0] + runs[1] == 60, "{runs:?}");

    drop(second);
    assert_eq!(keys.filter(|key| send(Call::post(key)).status == 502).count(), runs[1]);
    assert_eq!(first.runs().len(), runs[0]);
}

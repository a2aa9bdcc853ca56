//! How containerd starts a shim. It runs the program with `start`, which leaves a server behind and prints its address.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use coracle_host::fs::{self, PathContext};
use coracle_host::kernel;
use rustix::fs::{Mode, OFlags};

use crate::bundle::Spec;
use crate::{Error, SOCKETS_DIR, service};

/// The name by which containerd runs Coracle as a shim.
pub const NAME: &str = "containerd-shim-coracle-v2";
const UPSTREAM: &str = "containerd-shim-runc-v2";
const SERVE: &str = "serve";

/// `arguments` are those after the program's name.
pub fn run(arguments: &[String]) -> Result<(), Error> {
    let value = |flag: &str| {
        arguments.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1].as_str()).ok_or(Error::Arguments)
    };
    match arguments.last().map(String::as_str) {
        Some(SERVE) => return serve(value("-namespace")?),
        Some("start") => {
            let spec = Spec::read(Path::new("."))?;
            if !spec.has_user_namespace() && coracle_host::find_program("criu").is_none() {
                let id = value("-id")?;
                return start([value("-address")?, value("-namespace")?], id, spec.group().unwrap_or(id));
            }
        }
        _ => {}
    }
    Ok(Err(Command::new(UPSTREAM).args(arguments).exec()).at("run", UPSTREAM)?)
}

fn start([containerd, namespace]: [&str; 2], id: &str, group: &str) -> Result<(), Error> {
    let origin = Path::new(containerd).join(namespace).join(group);
    let socket = Path::new(SOCKETS_DIR).join(coracle_pki::sha256_hex(origin.as_os_str().as_encoded_bytes()));
    if UnixStream::connect(&socket).is_err() {
        fs::create_private_dir(Path::new(SOCKETS_DIR))?;
        fs::remove_file(&socket)?;
        let listener = UnixListener::bind(&socket).at("listen on", &socket)?;
        let log = rustix::fs::open("log", OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        // When memory runs out, a shim goes before containerd.
        let inherited = std::fs::read_to_string("/proc/self/oom_score_adj")?.trim().parse().unwrap_or(0);
        kernel::set_oom_score((inherited + 1).min(1000))?;
        let mut server = Command::new("/proc/self/exe");
        server.arg0(NAME).args(["-namespace", namespace, "-id", id, "-address", containerd, SERVE]).process_group(0);
        server.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(log.map_or(Stdio::null(), Stdio::from));
        drop(server.spawn()?);
    }
    print!(
        "{}",
        serde_json::json!({"version": 3, "address": format!("unix://{}", socket.display()), "protocol": "ttrpc"})
    );
    Ok(())
}

fn serve(namespace: &str) -> Result<(), Error> {
    rustix::thread::set_name(c"containerd-shim")?;
    coracle_host::heap::use_one_arena();
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let socket: PathBuf = listener.local_addr()?.as_pathname().ok_or(io::Error::from(ErrorKind::NotFound))?.into();
    let events_address = std::env::var("TTRPC_ADDRESS").map_err(|_| Error::Arguments)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_io_events_per_tick(64).build()?;
    let outcome = runtime.block_on(service::serve(listener, &socket, namespace, events_address));
    runtime.shutdown_background();
    outcome
}

//! Executables that carry their components.

use super::*;
use crate::Component::{Helm, Kubectl, Runc};
use crate::bundle::Bundle;
use crate::{Compression, Licences, Program, Relay};

/// kubectl and Helm share a pack, and runc is in that of the nodes.
fn site() -> Site {
    let archive = archives::conda(&[("bin/kubectl", &program("v1.34.3")), ("info/licenses/LICENSE", "Their terms.")]);
    let mut site = Site::with_kubectl_archive(&archive);
    for (name, version) in [("helm", "4.2.0"), ("runc", "1.3.6")] {
        let file = format!("bin/{name}");
        site.source(name, "conda", version);
        site.pin(
            name,
            "conda",
            &format!("{name}.conda"),
            &archives::conda(&[(&file, &program(version))]),
            &[(&file, &file)],
        );
    }
    site
}

/// Leaves the site with the whole executable and nothing else. The second one is for agents.
pub(super) async fn with_only_executables(site: &mut Site) -> [PathBuf; 2] {
    let program = site.install_on_host("coracle", "a program");
    let mut licences = Licences::default();
    licences.add("coracle".to_owned(), b"Our terms.");
    let components = site.components();
    let pinned = crate::Component::ALL.into_iter().filter(|it| !components.lock.all_recipes(*it).is_empty());
    components.fetch(&Vec::from_iter(pinned)).await.unwrap();
    let compression = Compression { architecture: "x86_64", strip: "strip".to_owned(), is_quick: true };
    let cargo = site.components().pack(licences, &compression).await.unwrap();
    let executables = [false, true].map(|is_for_agents| {
        let executable = site.path(&format!("executable-{is_for_agents}"));
        cargo.load(&program, is_for_agents, &executable).map(|()| executable).unwrap()
    });
    crate::folder::remove_tree(&site.dir()).unwrap();
    site.server.clear();
    let bundle = Bundle::of(&executables[0]).unwrap();
    (site.lock, site.machine.bundle) = (bundle.lock().unwrap(), Some(bundle.into()));
    executables
}

#[tokio::test]
async fn components_are_unpacked_once_with_no_download_and_no_further_than_is_needed() {
    let mut site = site();
    let [executable, _] = with_only_executables(&mut site).await;
    assert!(fs::read(&executable).unwrap().starts_with(b"a programPK"));
    assert!(Bundle::of(&site.machine.path[0].join("coracle")).is_none());
    let mut zip = zip::ZipArchive::new(fs::File::open(&executable).unwrap()).unwrap();
    let licences = std::io::read_to_string(zip.by_name("LICENCES.txt").unwrap()).unwrap();
    assert!(["Our terms.", "kubectl: kubectl.conda", "Their terms."].iter().all(|text| licences.contains(text)));

    assert_eq!(site.status(Kubectl), "1.34.3 built-in missing");
    assert_eq!(run(&site.ensure(Kubectl).await.program(Program::Kubectl)), "v1.34.3");
    assert_eq!(site.files().len(), 2, "only the program and its receipt: {:?}", site.files());
    crate::folder::remove_tree(&site.dir()).unwrap();
    site.ensure(Helm).await;

    fs::remove_file(executable).unwrap();
    site.ensure(Kubectl).await;
    assert_eq!(site.status(Kubectl), "1.34.3 built-in ready");
}

#[tokio::test]
async fn a_damaged_executable_leaves_no_folder() {
    let mut site = site();
    let [executable, _] = with_only_executables(&mut site).await;
    let mut bytes = fs::read(&executable).unwrap();
    let start = bytes.windows(5).rposition(|part| part == b"\xfd7zXZ").unwrap();
    bytes[start + 60] ^= 1;
    fs::write(&executable, bytes).unwrap();
    site.refuses(Kubectl, &["copy of server.tar.xz is damaged", "download the executable again"]).await;
    assert_eq!(site.files(), [] as [PathBuf; 0]);
}

#[tokio::test]
async fn an_agent_gets_what_its_executable_lacks_from_a_server_with_no_way_out_and_checks_it() {
    let mut server = site();
    let [_, for_agents] = with_only_executables(&mut server).await;
    let front = Server::start();
    let packs = server.components().packs();
    front.put("components", &serde_json::to_vec(&packs).unwrap());
    let relay = Relay {
        client: reqwest::Client::builder().no_proxy().build().unwrap(),
        url: format!("{}/components", front.url().trim_end_matches('/')),
    };
    for (bundle, is_tampered) in [(Bundle::of(&for_agents), false), (None, false), (None, true)] {
        for pack in &packs {
            let mut bytes = fs::read(server.components().archive(&pack.sha256).await.unwrap().unwrap()).unwrap();
            bytes[60] ^= u8::from(is_tampered);
            front.put(&format!("components/{}/{}.tar.xz", pack.sha256, pack.name), &bytes);
        }
        let mut agent = Site { lock: server.lock.clone(), ..Site::new() };
        let is_release = bundle.is_some();
        agent.machine.bundle = bundle.map(Arc::new);
        assert_eq!([Runc, Helm].map(|component| agent.status(component).contains("built-in")), [is_release, false]);
        match agent.components().through(relay.clone()).ensure(&[Runc, Helm]).await {
            Ok(installed) => assert!(!is_tampered && run(&installed.program(Program::Helm)) == "4.2.0"),
            Err(error) => assert!(is_tampered && explain(&error).contains("not the pinned"), "{}", explain(&error)),
        }
        assert_eq!(agent.server.requested_paths(), [""; 0]);
    }
}

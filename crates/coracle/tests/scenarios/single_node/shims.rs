//! What a pod's shim is there for.

use crate::rig::{Machine, assert_holds, eventually};

const OWN_SHIM: &str = "containerd-shim-coracle-v2";

/// `more` is further fields of the container, and `spec` of the pod.
fn pod(name: &str, script: &str, more: &str, spec: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{restartPolicy: Never, terminationGracePeriodSeconds: 0, {spec}
          containers: [{{name: a, image: 'example.test/busybox:1', command: [sh, -c, '{script}'], {more}}}]}}}}\n"
    )
}

fn ending(name: &str) -> String {
    format!("kubectl get pod {name} -o jsonpath='<{{..state.terminated.reason}} {{..state.terminated.exitCode}}>'")
}

/// A script that prints the process ID and the name of a pod's shim.
fn shim_of(name: &str) -> String {
    format!(
        "id=$(coracle ctr containers list -q 'labels.\"io.kubernetes.pod.name\"=={name},labels.\"io.cri-containerd.kind\"==sandbox')
         pgrep --list-full --full \"^[^ ]*containerd-shim.* -id $id\" | cut -d' ' -f1,2"
    )
}

/// Runs kubectl in a terminal of 33 rows, and types one line once the screen shows `prompt`.
fn in_terminal(command: &str, prompt: &str, line: &str) -> String {
    format!(
        "rm -f /tmp/screen /tmp/keys; mkfifo /tmp/keys
         script -qfec 'stty rows 33 cols 111; kubectl {command}; echo status=$?' /tmp/screen < /tmp/keys > /dev/null &
         exec 3> /tmp/keys; until tail -n +2 /tmp/screen | grep -q '{prompt}'; do sleep 0.1; done; echo '{line}' >&3; wait; cat /tmp/screen"
    )
}

pub fn pods_that_try_their_shims_are_made(server: &Machine) {
    let until_told = "until [ -e /tmp/go ]; do sleep 0.2; done";
    let mut many_layers = pod("layered", "cat /layers/1 /layers/60", "", "").replace("busybox:1", "layered:1");
    many_layers += &pod("unknown", "", "", "").replace("[sh, -c, '']", "[nowhere]");
    server.write("/var/lib/coracle/agent/images/layered.tar", layered_image(server));
    server.until("coracle ctr images list -q", "layered:1");
    server.apply(
        &[
            pod("shell", "exec sleep 86400", "resources: {limits: {memory: 64Mi}}", ""),
            pod("greedy", "exec tail /dev/zero", "resources: {limits: {memory: 24Mi}}", ""),
            pod("talker", "read word; echo got-$word on $(tty); exit 5", "stdin: true, tty: true", ""),
            pod("loud", &format!("echo before; {until_told}; seq 3; exit 3"), "", ""),
            pod(
                "reopening",
                "exec <&- >&- 2>&-; sleep 1; exec > /dev/console; echo again; exec sleep 999",
                "tty: true",
                "",
            ),
            pod("sharing", "sleep 4321 & exit 0", "", "hostPID: true,"),
            pod("orphan", "exec sleep 4322", "", ""),
            many_layers,
        ]
        .concat(),
    );
    server.sh("kubectl wait --timeout 150s --for condition=Ready pod/shell pod/talker pod/loud pod/orphan");
    assert_holds(&server.sh(&shim_of("shell")), &[OWN_SHIM]);
}

/// BusyBox below sixty layers, whose paths do not fit into the options of one mount.
fn layered_image(server: &Machine) -> Vec<u8> {
    server.sh(r#"mkdir -p /tmp/image/0/bin; cd /tmp/image; cp /bin/busybox 0/bin; ln -s busybox 0/bin/sh; ln -s busybox 0/bin/cat
        for n in $(seq 60); do mkdir -p $n/layers; echo layer-$n > $n/layers/$n; done
        for n in $(seq 0 60); do tar -C $n -cf $n.tar .; done
        ids=$(for n in $(seq 0 60); do sha256sum $n.tar | sed 's/\(\w*\).*/"sha256:\1"/'; done | paste -sd,)
        echo "{\"os\": \"linux\", \"architecture\": \"$(dpkg --print-architecture)\", \"rootfs\": {\"type\": \"layers\", \"diff_ids\": [$ids]}}" > config.json
        echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"example.test/layered:1\"], \"Layers\": [$(seq -s, -f '"%g.tar"' 0 60)]}]" > manifest.json
        tar -cf /tmp/layered.tar *.json *.tar"#);
    server.read("/tmp/layered.tar")
}

pub fn each_kind_of_ending_is_told(server: &Machine) {
    server.until(&ending("greedy"), "<OOMKilled 137>");
    server.until(&ending("layered"), "<Completed 0>");
    assert_eq!(server.sh("kubectl logs layered"), "layer-1\nlayer-60");
    server.until(&ending("unknown"), "<StartError 128>");
    assert_holds(
        &server.sh("kubectl describe pod unknown"),
        &["OCI runtime create failed", "executable file not found"],
    );
    server.until(&ending("sharing"), "<Completed 0>");
    server.until("! pgrep --full '^sleep 4321'", "");
}

pub fn exec_and_attach_work_with_and_without_a_terminal(server: &Machine) {
    let through = "head -c 3M /dev/urandom > /tmp/in; kubectl exec -i shell -- cat < /tmp/in | cmp - /tmp/in";
    server.sh(through);
    let streams = server.sh("kubectl exec shell -- sh -c 'echo out; echo err > /dev/stderr; exit 7' 2> /tmp/err || echo $?; head -n 1 /tmp/err");
    assert_eq!(streams, "out\n7\nerr");
    assert_holds(&server.refusal("kubectl exec shell -- nowhere"), &["OCI runtime exec failed", "not found"]);

    let sized = "until [ \"$(stty size)\" = \"33 111\" ]; do sleep 0.1; done; echo in-$(tty); exit 6";
    assert_holds(&server.sh(&in_terminal("exec -it shell -- sh", "/ # ", sized)), &["in-/dev/pts/", "status=6"]);
    assert_holds(&server.sh(&in_terminal("attach -it talker", "pressing enter", "word")), &["got-word on /dev/pts/0"]);
    server.until(&ending("talker"), "<Error 5>");
    server.until("kubectl logs reopening", "again");
    assert_eq!(server.sh("kubectl exec reopening -- echo served"), "served");
}

pub fn limits_change_in_place_and_usage_is_counted(server: &Machine) {
    let patch = r#"{"spec": {"containers": [{"name": "a", "resources": {"limits": {"memory": "80Mi"}}}]}}"#;
    server.sh(&format!("kubectl patch pod shell --subresource resize -p '{patch}'"));
    let id = server.sh("kubectl get pod shell -o jsonpath='{..containerID}' | cut -d/ -f3");
    let metrics = server.until(&format!("coracle ctr tasks metrics {id}"), "83886080");
    let is_counted =
        |name: &str| metrics.lines().any(|line| line.starts_with(name) && !line.trim_end().ends_with(" 0"));
    assert!(
        is_counted("memory.usage")
            && is_counted("pids.current")
            && (is_counted("cpuacct.usage ") || is_counted("cpu.usage_usec")),
        "{metrics}"
    );
    let states = server.sh(&format!(
        "for verb in pause resume; do coracle ctr tasks $verb {id}; coracle ctr tasks list | grep {id}; done"
    ));
    assert_holds(&states, &["PAUSED", "RUNNING"]);
}

pub fn a_pod_talks_and_ends_while_containerd_is_away(server: &Machine) {
    let shell = server.sh("pgrep --full '^sleep 86400'");
    let containerd = eventually("containerd", || server.try_sh("pgrep --full '^[^ ]*/containerd '"));
    // Coracle is held, so that containerd stays away until the pod has ended.
    server.sh(&format!(
        "coracle=$(ps -o ppid= {containerd}); loud=$(pgrep --oldest --full '^sh -c echo before')
         kill -s STOP $coracle; kill -s KILL {containerd}; touch /proc/$loud/root/tmp/go
         while [ -e /proc/$loud ]; do sleep 0.1; done; kill -s CONT $coracle"
    ));
    server.until(&ending("loud"), "<Error 3>");
    assert_holds(&server.until("kubectl logs loud", "before"), &["before"]);
    assert_eq!(server.until("kubectl exec shell -- echo again", "again"), "again");
    assert_eq!(server.sh("pgrep --full '^sleep 86400'"), shell);
}

pub fn nothing_is_left_of_a_killed_shim_or_a_deleted_pod(server: &Machine) {
    server.sh(&format!("shim=$({}); kill -s KILL ${{shim% *}}", shim_of("orphan")));
    server.until("! pgrep --full '^sleep 4322'", "");
    server.sh("kubectl delete pods shell greedy talker loud reopening sharing orphan layered unknown");
    server.until("echo \"<$(pgrep --count --full '^[^ ]*containerd-shim') $(grep -c /rootfs /proc/mounts)>\"", "<1 2>");
}

"""What ordinary programs expect of a machine: its own addresses, its time, many connections."""

import json
import resource
from pathlib import Path

from support.gateway import Echo
from support.tls import Server

from hermes_sandboxed_acp.guest.supervisor.protocol import MAX_CONNECTIONS

INSIDE = Path(__file__).with_name("inside")


def put_in(rig, name):
    rig.write({name: (INSIDE / name).read_bytes()})


def test_the_containers_own_addresses_lead_to_its_server_and_never_to_the_hosts(rig, keep):
    hosts_own, allowed = keep(Server(address="0.0.0.0")), keep(Server(address="127.0.0.3"))
    put_in(rig, "own_addresses.py")

    done = rig.exec(
        f"python3 own_addresses.py {hosts_own.port} {allowed.port}",
        *("--strict", "--allow", f"127.0.0.3:{allowed.port}"),
    )

    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen.pop("no server") == 502
    assert seen.pop("allowed") == ["hello", "inside /", "hello"]  # This is the control.
    assert seen.pop("echoed whole") is True
    assert len(seen) == 7 and seen == dict.fromkeys(seen, ["inside /a?b"] * 5)
    assert hosts_own.connections == 0


def test_kept_alive_connections_are_served_up_to_the_limit_and_then_refused(rig, keep):
    server = keep(Echo())
    server.socket.listen(MAX_CONNECTIONS)
    rig.configure(network={"allow": [f"a.test:{server.port}"], "hosts": {"a.test": "127.0.0.1"}})
    put_in(rig, "many_connections.py")

    # The host starts with macOS's limit on open files, which is too low.
    command = f"python3 many_connections.py {server.port} {MAX_CONNECTIONS}"
    done = rig.exec(command, preexec_fn=few_open_files)

    assert done.stdout.splitlines() == [
        f"{MAX_CONNECTIONS} served",
        "by the proxy: HTTP/1.1 503 Service Unavailable",
        "by name: closed",
        "after one ended: served",
    ], done.stderr
    assert f"{MAX_CONNECTIONS} connections are open already" in done.stderr


def few_open_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def test_the_time_is_the_hosts_and_npm_calls_home_only_if_the_user_says_so(rig, keep):
    def respond(exchange):
        exchange.reply(status=200 if "/npm" in [seen.path for seen in index.requests] else 404)

    index = keep(Server(respond))
    url, new_year = f"http://index.test:{index.port}", 1767225600
    # npm does not wait for its update check, so the control's script does.
    wait = f"until curl -sf {url}/checked; do sleep 0.05; done"
    rig.write({"package.json": json.dumps({"scripts": {"wait": wait}})})
    script = f"""
        date -d @{new_year} +%H; node -p 'new Date({new_year}000).getHours()'
        TZ=Asia/Tokyo date -d @{new_year} +%H
        npm config get update-notifier --registry {url}
    """

    done = rig.exec(script, "--strict", env={"TZ": "Pacific/Auckland"})
    assert (done.returncode, done.stdout.split()) == (0, ["13", "13", "09", "false"]), done.stderr

    network = {"allow": [url], "hosts": {"index.test": "127.0.0.1"}}
    rig.configure(env={"npm_config_update_notifier": "true"}, network=network)
    assert rig.exec(f"timeout 60 npm run wait --registry {url}").returncode == 0

"""The host's time zone in an image that has no zones."""


def test_the_hosts_zone_is_brought_along(rig, images):
    image = images.make("RUN rm -rf /usr/share/zoneinfo /etc/localtime")
    command = ("date", "-d", "@1767225600", "+%H %Z")
    done = rig.cli("exec", "--image", image, "--", *command, env={"TZ": "Pacific/Auckland"})
    assert done.stdout == "13 NZDT\n", done.stderr

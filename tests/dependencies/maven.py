"""Maven, which `scripts/test --projects` runs. CI does not, as the image takes minutes to build.

Maven keeps its dependencies in the home folder, and the host's is never shown. So they are fetched
inside once, and come from the workspace's cache afterwards.
"""

from pathlib import Path

import pytest
from support.projects import Index, on_host
from support.trees import tree_of

REPOSITORY = Path("/usr/share/maven-repo")
PLUGINS = ("resources", "compiler", "surefire", "jar")
TEST = """public class WordTest {
    @org.junit.Test public void says() { org.junit.Assert.assertEquals("hello", Word.say()); }
}"""


class MavenIndex(Index):
    def _answer(self, exchange):
        file = REPOSITORY / exchange.path.lstrip("/")
        exchange.reply(file.read_bytes()) if file.is_file() else exchange.reply(status=404)


def newest(artifact):
    return max(path.name for path in (REPOSITORY / artifact).glob("[0-9]*.[0-9]*"))


def pom():
    plugins = "".join(
        f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>"
        f"{newest(f'org/apache/maven/plugins/maven-{name}-plugin')}</version></plugin>"
        for name in PLUGINS
    )
    return f"""<project><modelVersion>4.0.0</modelVersion>
    <groupId>test</groupId><artifactId>word</artifactId><version>1</version>
    <properties><maven.compiler.source>17</maven.compiler.source>
    <maven.compiler.target>17</maven.compiler.target></properties>
    <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>
    <version>{newest("junit/junit")}</version></dependency></dependencies>
    <build><plugins>{plugins}</plugins></build></project>"""


def mirror(host):
    entry = f"<id>own</id><mirrorOf>*</mirrorOf><url>http://{host}</url>"
    return {"mirror.xml": f"<settings><mirrors><mirror>{entry}</mirror></mirrors></settings>"}


@pytest.mark.parametrize("mode", ["direct", "review"])
@pytest.mark.parametrize("user", [0, 1001], indirect=True)
def test_fetched_once_and_then_built_and_tested_offline_twice(user, mode):
    rig, build = user.rig, "rm -rf target; mvn -B -s mirror.xml package"
    word = 'class Word { static String say() { return "hello"; } }'
    rig.write({"pom.xml": pom(), ".gitignore": "target\n", "src/main/java/Word.java": word})
    rig.write({"src/test/java/WordTest.java": TEST})
    with MavenIndex() as index:
        rig.write(mirror(f"{index.address}:{index.port}"))
        on_host(f"{build} -Dmaven.repo.local={rig.home}/.m2", rig.workspace, rig.home, index)
        before = tree_of(rig.home / ".m2")
        rig.write(mirror(index.host))
        packages = {"apt": ["default-jdk-headless", "maven"]}
        rig.configure(network=index.network, build={"packages": packages})
        refused = user.cli("exec", "--mode", mode, "--", "sh", "-c", build)
        assert refused.returncode and "--allow index.test" in refused.stderr
        fetch = ["--allow", index.host, "--", "sh", "-c", f"{build} -U"]
        runs = [user.cli("exec", "--mode", mode, *fetch)]

    runs += [user.cli("exec", "--mode", mode, "--strict", "--", "sh", "-c", build) for _ in "12"]

    for done in runs:
        assert done.returncode == 0 and "Tests run: 1, Failures: 0" in done.stdout, done.stdout
    assert tree_of(rig.home / ".m2") == before

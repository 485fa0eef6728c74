"""An index on the loopback with one package, `tiny`, for each of pip, npm, Cargo and Go."""

import hashlib
import io
import json
import tarfile
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

from network_lab import Lab


class Cacheable(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.server.seen.append(self.path)
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()

    def log_message(self, *_):
        pass


def zipped(folder, files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(folder + name, text)
    return data.getvalue()


def tarred(folder, files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(folder + name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


class PackageIndex(Lab):
    def __init__(self, root):
        super().__init__()
        self.root = root
        web = self.web(partial(Cacheable, directory=root))
        self.port, self.seen, self.url = web.port, web.seen, f"http://127.0.0.1:{web.port}"
        self.variables = self.python() | self.npm() | self.cargo() | self.go()

    def put(self, path, content):
        (file := self.root / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())

    def python(self):
        files = {
            "tiny.py": "def main(): print(7)",
            "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
            "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "tiny-1.dist-info/entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
        }
        files["tiny-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
        self.put("simple/tiny/tiny-1-py3-none-any.whl", zipped("", files))
        return {
            "PIP_INDEX_URL": f"{self.url}/simple",
            "PIP_TRUSTED_HOST": "127.0.0.1",
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_DEFAULT_INDEX": f"{self.url}/simple",
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
        }

    def npm(self):
        manifest = {"name": "tiny", "version": "1.0.0", "bin": {"tiny": "cli.js"}}
        files = {"package.json": json.dumps(manifest), "cli.js": "#!/usr/bin/env node\nconsole.log(7)"}
        self.put("npm/tiny.tgz", archive := tarred("package/", files))
        manifest["dist"] = {
            "tarball": f"{self.url}/npm/tiny.tgz",
            "shasum": hashlib.sha1(archive).hexdigest(),
        }
        self.put(
            "npm/tiny", {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
        )
        quiet = dict.fromkeys(("npm_config_audit", "npm_config_fund", "npm_config_update_notifier"), "false")
        return quiet | {"npm_config_registry": f"{self.url}/npm/"}

    def cargo(self):
        files = {
            "Cargo.toml": '[package]\nname = "tiny"\nversion = "1.0.0"',
            "src/lib.rs": "pub const N: u8 = 7;",
        }
        self.put("crates/tiny.crate", archive := tarred("tiny-1.0.0/", files))
        self.put("crates/config.json", {"dl": f"{self.url}/crates/{{crate}}.crate"})
        version = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
        self.put("crates/ti/ny/tiny", version | {"cksum": hashlib.sha256(archive).hexdigest()})
        return {"CARGO_REGISTRIES_LOCAL_INDEX": f"sparse+{self.url}/crates/"}

    def go(self):
        files = {"go.mod": "module tiny.test\n", "tiny.go": "package tiny\nconst N = 7\n"}
        self.put("go/tiny.test/@v/list", b"v1.0.0\n")
        self.put("go/tiny.test/@v/v1.0.0.info", {"Version": "v1.0.0"})
        self.put("go/tiny.test/@v/v1.0.0.mod", files["go.mod"].encode())
        self.put("go/tiny.test/@v/v1.0.0.zip", zipped("tiny.test@v1.0.0/", files))
        return {"GOPROXY": f"{self.url}/go", "GOSUMDB": "off", "GOTOOLCHAIN": "local"}

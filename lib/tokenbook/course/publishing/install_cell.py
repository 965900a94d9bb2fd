"""The first cell of a published notebook. It runs before Tokenbook is there, so it stands alone."""


def install_tokenbook(
    supported_jax: str, wheel: str, sha256: str, repository: str, site: str
) -> None:
    """Install Tokenbook unless it is here, keeping this runtime's JAX, NumPy and kernel."""
    import importlib.metadata
    import os
    import subprocess
    import sys
    from pathlib import Path

    from packaging.specifiers import SpecifierSet  # every Jupyter kernel has it

    def installed() -> dict[str, str]:
        found = reversed([d for d in importlib.metadata.distributions() if d.name])
        return {d.name.lower().replace("_", "-"): d.version for d in found}

    before = installed()
    if "tokenbook" in before:
        return print("Tokenbook is installed already.")

    near = [Path.cwd(), *(folder for folder in Path.cwd().parents if folder.name == "notebooks")]
    sources = [str(path) for folder in near for path in folder.glob("tokenbook-*-any.whl")]
    if repository:
        sources.append(repository)
    if site:  # without HTTPS, only the hash shows that the package is the site's own
        sources.append(site + wheel + ("" if site.startswith("https:") else f"#sha256={sha256}"))

    wanted = []
    if "jax" in before and SpecifierSet(supported_jax).contains(before["jax"], prereleases=True):
        wanted += [f"{name}=={before[name]}" for name in ("jax", "jaxlib") if name in before]
    elif "jax" in before:  # its driver must move with it, or the GPU or TPU would go unused
        drivers = {"jax-cuda12-plugin": "cuda12", "jax-cuda13-plugin": "cuda13", "libtpu": "tpu"}
        wanted += [
            f"jax[{extra}]{supported_jax}" for name, extra in drivers.items() if name in before
        ]
        print(f"Replacing JAX {before['jax']}, since Tokenbook needs {supported_jax}.")
    in_use = "ipykernel", "ipython", "matplotlib", "numpy", "scipy"  # a new one needs a restart
    kept = [f"{name}=={before[name]}" for name in in_use if name in before]

    def pip(*requirements: str) -> subprocess.CompletedProcess[bytes]:
        command = [sys.executable, "-m", "pip", "install", "--quiet", *requirements]
        no_prompt = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
        return subprocess.run(command, capture_output=True, check=False, env=no_prompt)

    print("Installing Tokenbook, which takes a minute or two...")
    failures = ""
    for source in sources:
        done = pip(source, *wanted, *kept)
        if b"ResolutionImpossible" in done.stderr:  # one of them is too old to keep
            done = pip(source, *wanted)
        if not done.returncode:
            break
        failures += f"\n\nFrom {source}, pip said:\n{done.stderr.decode(errors='replace')[-1500:]}"
    else:
        raise RuntimeError(
            f"Tokenbook could not be installed. Download {wheel} from the site's Set-up page, put "
            f"it beside this notebook, and run this cell again.{failures}"
        )
    importlib.invalidate_caches()
    after = installed()
    for module in [name for name in sys.modules if name.partition(".")[0] == "chardet"]:
        del sys.modules[module]  # `requests` may have imported an older one
    stale = [n for n in ("jax", "matplotlib", "numpy", "scipy") if n in sys.modules]
    if stale := [name for name in stale if before.get(name) != after.get(name)]:
        raise RuntimeError(f"Installed. Restart the kernel to load the new {' and '.join(stale)}.")
    print("Done.")

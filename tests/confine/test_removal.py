import os
from concurrent.futures import ThreadPoolExecutor

from interlock.sandbox.stage.disk import remove_tree


def test_two_may_remove_one_tree_at_once(tmp_path):
    """As a sandbox's holder does when it leaves, while its caller clears the scratch folder around it."""
    for name in range(200):
        os.makedirs(tmp_path / f"top/{name}/work")
        (tmp_path / f"top/{name}/work/file").touch()
    with ThreadPoolExecutor() as pool:
        list(pool.map(remove_tree, [str(tmp_path / "top")] * 3))
    assert not os.listdir(tmp_path)

import asyncio
import copy
import multiprocessing
import pickle

import numpy as np
import pytest
import trustme

import gradwire
from gradwire import ops, optim
from harness.relays import Relay
from tests.servers import Server


def copied(value):
    return pickle.loads(pickle.dumps(value))


def take_a_step(client, variable, optimizer):
    with client:
        client.run(optimizer.minimize(3 * variable))
        return client.run(client.put(variable)).tolist()


@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_spawned_process_trains_the_same_variable(start, is_embedded):
    with gradwire.local("cpu") if is_embedded else start().client() as client:
        variable, rate = client.variable("w", [1.0, 2.0]), client.variable("rate", 1.0)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(take_a_step, (client, variable, optim.SGD(rate / 2))) == [-0.5, 0.5]
        assert variable.numpy().tolist() == [-0.5, 0.5]


def test_a_copy_keeps_its_settings_and_a_deep_copy_is_shared(server, owner):
    frozen = owner.variable("w", np.ones((2, 0), "bfloat16"), trainable=False)
    client, variable = copied((owner, frozen))
    assert (variable.shape, variable.dtype, variable.trainable) == ((2, 0), "bfloat16", False)
    assert variable._session is client._session is not owner._session
    assert copy.deepcopy([owner, frozen]) == [owner, frozen]
    with pytest.raises(gradwire.DeadlineExceededError, match="1e-06 s"):
        copied(server.client(timeout=1e-6)).run(ops.neg(1.0))
    assert asyncio.run(copied(gradwire.AsyncClient(server.address)).run(ops.neg(1.0))) == -1
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(owner.put(1.0))


def test_a_variable_outlasts_only_a_clean_restart(start, tmp_path):
    server = start(f"--state-dir={tmp_path}")
    with server.client() as client:
        stored = pickle.dumps(client.variable("w", 5.0))
    server.restart(clean=True)
    assert pickle.loads(stored).numpy() == 5
    server.restart()
    with pytest.raises(gradwire.AbortedError):
        pickle.loads(stored).numpy()


def test_a_local_server_that_has_gone_is_named():
    with gradwire.local("cpu") as client:
        stored = pickle.dumps(client.variable("w", 5.0))
    with pytest.raises(gradwire.UnavailableError, match=r"a copy of one from gradwire\.local"):
        copied(pickle.loads(stored)).numpy()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    (path := tmp_path_factory.mktemp("pickles") / "tokens").write_text("first-secret\n")
    with Server(f"--token-file={path}") as server:
        yield server


def test_the_token_comes_from_the_environment(guarded, monkeypatch):
    monkeypatch.delenv("GRADWIRE_TOKEN", raising=False)
    with guarded.client(token="first-secret") as client:
        stored = pickle.dumps((client, client.variable("w", 5.0)))
    assert b"secret" not in stored
    _, variable = pickle.loads(stored)
    with pytest.raises(gradwire.UnauthenticatedError, match="never written; set GRADWIRE_TOKEN"):
        variable.numpy()
    monkeypatch.setenv("GRADWIRE_TOKEN", "first-secret\n")
    assert pickle.loads(stored)[1].numpy() == copied(variable).numpy() == 5
    assert b"secret" not in pickle.dumps(pickle.loads(stored))
    with pytest.raises(gradwire.UnauthenticatedError, match="the token is missing"):
        copied(guarded.client()).info()


def test_a_copy_sends_another_token_only_where_it_is_told_to(guarded, monkeypatch):
    with Relay(guarded.address) as relay:
        stored = pickle.dumps(gradwire.Client(relay.address, token="retired-secret"))
        monkeypatch.setenv("GRADWIRE_TOKEN", "first-secret")
        for addresses in ("", f"{guarded.address} {relay.address}0"):
            monkeypatch.setenv("GRADWIRE_TOKEN_ADDRESSES", addresses)
            with pytest.raises(gradwire.UnauthenticatedError, match=f"SES={relay.address} before"):
                copied(pickle.loads(stored)).info()
        assert relay.connections == 0

        monkeypatch.setenv("GRADWIRE_TOKEN_ADDRESSES", f"{guarded.address} {relay.address}")
        client = pickle.loads(stored)
        monkeypatch.delenv("GRADWIRE_TOKEN_ADDRESSES")
        assert client.run(ops.neg(1.0)) == copied(client).run(ops.neg(1.0)) == -1


def test_a_key_is_never_written(start, tmp_path, monkeypatch):
    authority = trustme.CA()
    both = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes()
    (tmp_path / "both.pem").write_bytes(both)
    (tmp_path / "ca.pem").write_bytes(authority.cert_pem.bytes())
    flags = [f"--tls-{name}={tmp_path}/both.pem" for name in ("cert", "key")]
    server = start(*flags, f"--client-ca={tmp_path}/ca.pem")

    def stored(key):
        roots = authority.cert_pem.bytes() + both
        with server.client(root_certificates=roots, certificate_chain=both, private_key=key) as one:
            assert one.run(ops.neg(1.0)) == -1
            data = pickle.dumps(one)
        assert b"PRIVATE" not in data and both.split(b"\n")[1] not in data
        return data

    for key in both, both.decode():
        with pytest.raises(gradwire.UnauthenticatedError, match="give the path of its file"):
            pickle.loads(stored(key)).info()
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        by_path = stored("both.pem")
    assert pickle.loads(by_path).run(ops.neg(1.0)) == -1
    (tmp_path / "both.pem").unlink()
    with pytest.raises(gradwire.InvalidArgumentError, match="unpickled, and private_key cannot be"):
        pickle.loads(by_path).info()

"""Programs keep working: nothing that a release documented is gone, and nothing of it demands more."""

import pytest

from tests.released import offer
from tests.released.conftest import RELEASES
from tests.released.offer import broken_promises


def test_there_is_a_release_to_hold_to():
    assert RELEASES


def test_released_packs_keep_their_ids(recorded):
    assert broken_promises(recorded("packs"), set(offer.pack_ids())) == []


def test_commands_keep_their_flags_and_settings(recorded):
    assert broken_promises(recorded("command-line"), set(offer.command_line())) == []


@pytest.mark.slow
def test_commands_keep_their_exit_codes_and_answers(recorded, samples, tmp_path):
    assert broken_promises(recorded("command-answers"), set(offer.command_answers(samples, tmp_path))) == []


def test_routes_keep_their_options_answers_and_metrics(recorded, samples, tmp_path):
    assert broken_promises(recorded("http"), set(offer.http_api(samples, tmp_path))) == []


def test_a_removed_flag_is_noticed(recorded, monkeypatch):
    commands = offer.all_commands()
    commands["verify",].params = [one for one in commands["verify",].params if "--fmr" not in one.opts]
    monkeypatch.setattr(offer, "all_commands", lambda: commands)
    assert broken_promises(recorded("command-line"), set(offer.command_line())) == ["gone: virtface verify --fmr"]


def test_a_newly_needed_flag_is_noticed(recorded, monkeypatch):
    commands = offer.all_commands()
    next(one for one in commands["verify",].params if "--fmr" in one.opts).required = True
    monkeypatch.setattr(offer, "all_commands", lambda: commands)
    assert broken_promises(recorded("command-line"), set(offer.command_line())) == ["new: virtface verify needs --fmr"]


@pytest.mark.parametrize("answer", ['{"face": {}}', '{"face": {"size": "40"}}'])
def test_a_removed_or_retyped_field_is_noticed(answer, monkeypatch):
    def facts(output):
        monkeypatch.setattr(offer, "virtface", lambda *_: (0, output, ""))
        return set(offer.command_answer("verify"))

    assert "gone: verify: .face.size is a number" in broken_promises(facts('{"face": {"size": 40}}'), facts(answer))

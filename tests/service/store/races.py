"""Makes a race happen every time."""


def once_before(monkeypatch, owner, name, action):
    """Lets `action` happen just before the next call of a function, as a race would."""
    original = getattr(owner, name)

    def racing(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, racing)

"""The system's own Chromium, under Playwright."""

from ..support.processes import program


def launch_chromium(playwright, *arguments):
    return playwright.chromium.launch(executable_path=program("chromium"), args=arguments)

"""A Django site with a login, plans and a token budget. From the repository's root:

export DJANGO_SETTINGS_MODULE=examples.django_site.settings
python -m django migrate
python -m django createsuperuser
python -m django runserver

Set THROTTLE_STORE=redis://localhost to share the limits between hosts.
"""

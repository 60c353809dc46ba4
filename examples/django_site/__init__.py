"""A Django site behind the limiter. From the repository's root:

django-admin migrate --pythonpath . --settings examples.django_site.settings
gunicorn examples.django_site.wsgi
uvicorn examples.django_site.asgi:application
"""

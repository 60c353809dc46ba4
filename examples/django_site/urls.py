from django.urls import path

from . import views

urlpatterns = [
    path("", views.home),
    path("login", views.log_in),
    path("export", views.export),
    path("shout", views.shout),
    path("health", views.health),
]
handler429 = views.slow_down

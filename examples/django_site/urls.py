from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.urls import path

from .limits import EXPORTS, limiter


def home(request: HttpRequest) -> HttpResponse:
    return HttpResponse("Hello\n")


@login_required
def export(request: HttpRequest) -> HttpResponse:
    decision = limiter.hit(EXPORTS, request.user.pk)
    if refusal := decision.response:
        return HttpResponse(refusal.body, status=refusal.status, headers=refusal.headers)
    return HttpResponse("id,name\n", content_type="text/csv", headers=decision.headers)


urlpatterns = [path("", home), path("export", export)]

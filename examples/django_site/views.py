from django.contrib.auth import authenticate, login
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_POST

from throttle_core import Request
from throttle_django import Refused, exempt, get_decision, get_limiter, limit

PLANS = {"free": "10/minute", "pro": "300/minute"}


def slow_down(request: HttpRequest, exception: Refused) -> HttpResponse:
    body = {"message": "Please slow down.", "wait": exception.decision.retry_after}
    return JsonResponse(body, status=429)


def rate_of_plan(request: Request) -> str:
    return PLANS["pro" if request.user.groups.filter(name="pro").exists() else "free"]


def home(request: HttpRequest) -> HttpResponse:
    return HttpResponse("Hello\n")


@require_POST
def log_in(request: HttpRequest) -> HttpResponse:
    email = request.POST.get("email", "").strip().casefold()
    # LoginGuard, in the settings, limits this call.
    user = authenticate(request, username=email, password=request.POST.get("password", ""))
    if user is None:
        return JsonResponse({"error": "Wrong e-mail or password."}, status=401)
    login(request, user)
    return JsonResponse({"email": email})


@login_required
@limit("2/hour", key=lambda request: request.user.pk)
def export(request: HttpRequest) -> HttpResponse:
    return HttpResponse("id,name\n", content_type="text/csv")


@login_required
@limit(rate_of_plan, key=lambda request: request.user.pk, name="calls")
@limit("1000/day", key=lambda request: request.user.pk, cost=100, name="tokens")
def shout(request: HttpRequest) -> HttpResponse:
    answer = request.POST.get("text", "").upper()
    # 100 tokens were held for the call. Now its true cost is known.
    get_limiter().settle(get_decision(request), len(answer.split()), rule="tokens")
    return JsonResponse({"answer": answer})


@exempt
def health(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok")

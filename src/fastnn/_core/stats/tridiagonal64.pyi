from fastnn._core.stats.tridiagonal import tridiagonal_form as tridiagonal_form

/* == The extended filter =======================================================================

   An update is linear in the measurement z - h(x) + H x, whose innovation is z - h(x). */

/* Why one of its components is not finite. */
KALMITE_APART kalmite_status kalmite_blame_real(int n, const real *h, real z, real hx,
    const real *x)
{
    if (!kalmite_is_finite_real(n, x)) {
        return KALMITE_BAD_STATE;
    }
    if (!kalmite_is_finite_real(n, h)) {
        return KALMITE_BAD_MODEL;
    }
    if (!kalmite_is_finite_real(1, &z)) {
        return KALMITE_BAD_READING;
    }
    return kalmite_is_finite_real(1, &hx) ? KALMITE_OVERFLOW : KALMITE_BAD_INPUT;
}

/* out = z - h(x) + H x. Only the gaps in z may leave a NaN there. */
KALMITE_INLINE kalmite_status kalmite_as_linear_real(int n, int m, const real *H, const real *z,
    const real *hx, const real *x, real *out)
{
    for (int i = 0; i < m; i++) {
        out[i] = (z[i] - hx[i]) + kalmite_inner_sized_real(n, H + i * n, x, 0);
        if (KALMITE_IS_PRESENT(z[i]) && !kalmite_is_finite_sized_real(1, out + i)) {
            return kalmite_blame_real(n, H + i * n, z[i], hx[i], x);
        }
    }
    return KALMITE_OK;
}

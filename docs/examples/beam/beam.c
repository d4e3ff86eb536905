/* A stand-in for an old solver: it reads a deck, and writes a listing. */
#include <stdio.h>

int main(int argc, char **argv) {
    double load, modulus, height;
    FILE *deck = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!deck || fscanf(deck, " LOAD %lf MODULUS %lf HEIGHT %lf", &load, &modulus, &height) != 3) {
        fprintf(stderr, "cannot read the deck\n");
        return 1;
    }
    double length = 2.0, width = 0.05;
    double inertia = width * height * height * height / 12;
    FILE *listing = fopen("beam.out", "w");
    fprintf(listing, "CANTILEVER, END LOAD\n");
    fprintf(listing, "TIP DEFLECTION = %.6E\n", load * length * length * length / (3 * modulus * inertia));
    fprintf(listing, "ROOT STRESS    = %.6E\n", load * length * height / (2 * inertia));
    return fclose(listing);
}
